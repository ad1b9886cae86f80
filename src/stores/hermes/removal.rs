//! The artifacts of a Hermes session, and the guards on its removal.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::SESSION_VARIABLE;
use super::lineage::{ParentRelation, SessionRow, SessionTable};
use super::open_state::{BusySessions, DELEGATION_COLUMNS};
use super::paths::DATABASE_FILE;
use crate::changes::{RemovalPlan, SessionArtifacts};
use crate::error::{Error, ErrorCode, Result};
use crate::manifest::MANIFEST_SUFFIX;
use crate::stores::{Home, Session};
use crate::support::sqlite::{self, Schema};
use crate::support::{files, tree};

/// The state that is read once for all sessions of a home.
struct RemovalContext<'a> {
    home: &'a Home,
    database: &'a Path,
    request_dumps: &'a [PathBuf],
    schema: Schema,
    busy_sessions: BusySessions,
    table: SessionTable<'a>,
    children_by_parent: HashMap<String, Vec<SessionRow>>,
}

pub fn plan_removals(home: &Home, sessions: &[&Session]) -> Result<Vec<RemovalPlan>> {
    let database = &home.join(DATABASE_FILE);
    let mut request_dumps = files::list_directory(&home.join("sessions"))?;
    request_dumps.retain(|path| files::get_name(path).strip_circumfix("request_dump_", ".json").is_some());
    sqlite::read_snapshot(database, |connection| {
        let schema =
            Schema::read(connection, &["compression_locks", "async_delegations", "gateway_routing", "state_meta"])?;
        let busy_sessions = BusySessions::read(connection, &schema)?;
        let table = SessionTable::new(connection)?;
        let mut children_by_parent: HashMap<String, Vec<SessionRow>> = HashMap::new();
        for row in table.select_by_id_prefix(None)? {
            if let Some(parent_id) = row.parent_id.clone() {
                children_by_parent.entry(parent_id).or_default().push(row);
            }
        }
        let context = RemovalContext {
            home,
            database,
            request_dumps: &request_dumps,
            schema,
            busy_sessions,
            table,
            children_by_parent,
        };
        sessions.iter().map(|session| context.plan_removal(session)).collect()
    })
}

impl RemovalContext<'_> {
    fn get_children(&self, parent_id: &str) -> &[SessionRow] {
        self.children_by_parent.get(parent_id).map_or_default(Vec::as_slice)
    }

    fn plan_removal(&self, session: &Session) -> Result<RemovalPlan> {
        let chain = self.table.find_chain(&session.id)?;
        let chain_ids: HashSet<&str> = chain.iter().map(|row| row.id.as_str()).collect();
        let removed_ids = tree::collect_descendants(chain.first().map_or(&session.id, |row| &row.id), |id| {
            let children = self.get_children(id).iter().filter(|child| child.relation != ParentRelation::Branch);
            children.map(|child| child.id.clone()).collect()
        });
        let mut plan = RemovalPlan::default().with_open_state_inferred();
        for id in removed_ids.iter().rev() {
            self.classify_children(&mut plan, id, &chain_ids);
            self.add_open_state_blockers(&mut plan, id);
            self.add_rows(&mut plan.artifacts, id);
            self.add_files(&mut plan.artifacts, id);
        }
        Ok(plan)
    }

    /// Adds each child of `id` that is not in `chain_ids` as a dependent, a blocker or a sub-agent.
    fn classify_children(&self, plan: &mut RemovalPlan, id: &str, chain_ids: &HashSet<&str>) {
        for child in self.get_children(id).iter().filter(|child| !chain_ids.contains(child.id.as_str())) {
            match child.relation {
                ParentRelation::Branch => plan.guards.dependent_ids.push(child.id.clone()),
                ParentRelation::Continuation if chain_ids.contains(id) => {
                    let cause = format!("session {} is a second continuation of {id}, and is not read", child.id);
                    plan.guards.add_forceable_blocker(cause);
                }
                ParentRelation::Subagent => plan.subagent_count += 1,
                ParentRelation::Continuation | ParentRelation::None => {}
            }
        }
    }

    fn add_open_state_blockers(&self, plan: &mut RemovalPlan, id: &str) {
        if let Some(blocker) = self.busy_sessions.find_blocker(id) {
            plan.guards.add_blocker(blocker.with_default_path(self.database));
        }
        if self.home.env.get_variable(SESSION_VARIABLE) == Some(id) {
            let cause = format!("asb is running inside session {id}, according to {SESSION_VARIABLE}");
            plan.guards.add_blocker(Error::at(ErrorCode::SessionOpen, self.database, cause));
        }
    }

    fn add_rows(&self, artifacts: &mut SessionArtifacts, id: &str) {
        self.add_optional_rows(artifacts, "compression_locks", "session_id", id);
        for column in DELEGATION_COLUMNS {
            self.add_optional_rows(artifacts, "async_delegations", column, id);
        }
        artifacts.add_rows(self.database, "messages", "session_id", id);
        artifacts.add_rows(self.database, "sessions", "id", id);
        self.add_optional_rows(artifacts, "state_meta", "key", &format!("goal:{id}"));
    }

    /// For a `table` or `column` that older releases lack.
    fn add_optional_rows(&self, artifacts: &mut SessionArtifacts, table: &str, column: &str, value: &str) {
        if self.schema.has_column(table, column) {
            artifacts.add_rows(self.database, table, column, value);
        }
    }

    fn add_files(&self, artifacts: &mut SessionArtifacts, id: &str) {
        for name in [format!("{id}.json"), format!("{id}.jsonl"), format!("session_{id}.json")] {
            // `sessions.json` is the gateway's index.
            if name != "sessions.json" {
                artifacts.add_child_path(&self.home.join("sessions"), &name);
            }
        }
        let dump_prefix = format!("request_dump_{id}_");
        for path in self.request_dumps.iter().filter(|path| files::get_name(path).starts_with(&dump_prefix)) {
            artifacts.add_path(path);
        }
        artifacts.add_child_path(&self.home.join("asb-imports"), &format!("{id}{MANIFEST_SUFFIX}"));
    }
}
