//! Selecting the changes of the live branch of a Kimi Code log.

use std::collections::{HashMap, HashSet};

use super::record::ContextChange;
use crate::manifest::Counter;
use crate::readers::{DialogueBuilder, Event, Timeline};

pub struct LoggedChange {
    pub line_number: usize,
    pub change: ContextChange,
    pub timeline: Timeline,
}

/// The last line of a segment that a later segment inherits.
#[derive(Clone, Copy)]
struct ForkPoint {
    segment_index: usize,
    line_number: usize,
}

/// The changes between two branch switches.
#[derive(Default)]
struct Segment {
    base: Option<ForkPoint>,
    changes: Vec<LoggedChange>,
}

pub struct BranchLog {
    /// Never empty.
    segments: Vec<Segment>,
    segment_indices_by_branch: HashMap<String, usize>,
    /// The lines that repeat a switch as an undo, for older clients.
    legacy_undo_lines: HashSet<usize>,
}

impl BranchLog {
    pub fn new() -> Self {
        Self {
            segments: vec![Segment::default()],
            segment_indices_by_branch: HashMap::from([("main".into(), 0)]),
            legacy_undo_lines: HashSet::new(),
        }
    }

    /// Adds `events` as a [`ContextChange::Attach`] at `line_number`.
    pub fn attach_events(&mut self, events: Vec<Event>, line_number: usize, builder: &mut DialogueBuilder) {
        if !events.is_empty() {
            let timeline = builder.extract_timeline(events);
            self.push(LoggedChange { line_number, change: ContextChange::Attach, timeline }, builder);
        }
    }

    pub fn push(&mut self, logged: LoggedChange, builder: &mut DialogueBuilder) {
        match logged.change {
            ContextChange::None => {}
            ContextChange::Undo { .. } if self.legacy_undo_lines.contains(&logged.line_number) => {}
            ContextChange::Switch(switch) => {
                let base = match self.segment_indices_by_branch.get(&switch.base.branch) {
                    Some(&segment_index) => ForkPoint { segment_index, line_number: switch.base.line },
                    None => {
                        builder.stats.increment(Counter::MissingParent);
                        self.get_end()
                    }
                };
                self.legacy_undo_lines.extend(switch.legacy_undo_line);
                self.segment_indices_by_branch.insert(switch.branch, self.segments.len());
                self.segments.push(Segment { base: Some(base), changes: Vec::new() });
            }
            _ => {
                if let Some(segment) = self.segments.last_mut() {
                    segment.changes.push(logged);
                }
            }
        }
    }

    fn get_end(&self) -> ForkPoint {
        ForkPoint { segment_index: self.segments.len() - 1, line_number: usize::MAX }
    }

    /// The changes of the last segment and those that it inherits, oldest first. The others are counted as abandoned.
    pub fn into_live_changes(mut self, builder: &mut DialogueBuilder) -> impl Iterator<Item = LoggedChange> + use<> {
        let mut next_live = Some(self.get_end());
        for (index, segment) in self.segments.iter_mut().enumerate().rev() {
            let mut live_count = 0;
            if let Some(fork_point) = next_live
                && fork_point.segment_index == index
            {
                live_count = segment.changes.partition_point(|logged| logged.line_number <= fork_point.line_number);
                next_live = segment.base;
            }
            for logged in segment.changes.drain(live_count..) {
                builder.count_abandoned(&logged.timeline);
            }
        }
        self.segments.into_iter().flat_map(|segment| segment.changes)
    }
}
