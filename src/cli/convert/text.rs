//! The text form of the report of `asb convert`: the totals, the warnings, and the commands to run next.

use std::collections::BTreeMap;
use std::io::{self, Write};

use agent_session_bridge::agent;
use agent_session_bridge::convert::{Conversion, ConversionStatus, Options, SetAside};
use agent_session_bridge::manifest::{Counter, Manifest, WarningCode};
use indexmap::IndexSet;

use crate::cli::client::ClientCommand;
use crate::cli::console::{ACCENT, BOLD, Console, DIM, PLAIN, SUCCESS, WARNING};
use crate::cli::format::{abbreviate_ids, format_bytes, format_count, get_serde_name};
use crate::cli::table::{self, Table};

/// The counters in the `Omitted` field, with their nouns. JSON output has every counter.
const OMITTED_COUNTERS: [(Counter, &str); 10] = [
    (Counter::FilteredToolCall, "tool call"),
    (Counter::FilteredToolResult, "tool result"),
    (Counter::FilteredThinking, "reasoning block"),
    (Counter::FilteredContext, "injected text"),
    (Counter::DroppedImage, "image"),
    (Counter::DroppedAttachment, "attachment"),
    (Counter::UnreadableSummary, "unreadable summary"),
    (Counter::AbandonedMessage, "abandoned message"),
    (Counter::RemovedSubagent, "sub-agent session"),
    (Counter::RedactedSecret, "masked secret"),
];
/// The warnings that would repeat the `Omitted` field.
const REDUNDANT_WARNINGS: [WarningCode; 3] =
    [WarningCode::DroppedEventKind, WarningCode::AbandonedBranches, WarningCode::SubagentsRemoved];

pub fn print_conversions(
    console: &mut Console,
    conversions: &[Conversion],
    options: &Options,
    is_apply: bool,
) -> io::Result<()> {
    let heading = format_heading(conversions, options, is_apply);
    writeln!(console, "{}\n", console.style_text(if is_apply { SUCCESS } else { BOLD }, &heading))?;

    let mut fields = Vec::new();
    if let [Conversion { title, manifest, .. }] = conversions {
        fields.push(("Title", title.clone().unwrap_or_default()));
        fields.push(("Directory", console.format_path(&manifest.target.cwd)));
        fields.push(("From", console.format_path(&manifest.source.path)));
        fields.push(("To", console.format_path(&manifest.target.path)));
    } else {
        print_batch_table(console, conversions, is_apply)?;
    }
    if let Some(store) = conversions.iter().find_map(|conversion| conversion.manifest.target.store.as_ref()) {
        fields.push(("Index", console.format_path(&store.database)));
    }
    fields.push(("Carried", format_carried_totals(conversions)));
    fields.push(("Omitted", format_omitted_totals(conversions)));
    if options.handoff_tokens.is_some()
        && conversions.iter().any(|conversion| conversion.status != ConversionStatus::AlreadyCopied)
    {
        fields.push(("Handoff", "notes on the recent tool calls, and the state of the work".into()));
    }
    if options.moving.is_some() {
        fields.push(("Original", describe_backups(console, conversions, is_apply)));
    }
    table::print_fields(console, &fields)?;
    print_warnings(console, conversions)?;
    if is_apply {
        print_resume_hint(console, conversions, options)?;
        print_undo_hint(console, conversions)?;
    }
    Ok(())
}

fn format_heading(conversions: &[Conversion], options: &Options, is_apply: bool) -> String {
    let is_already_copied = conversions.iter().all(|conversion| conversion.status == ConversionStatus::AlreadyCopied);
    let is_update = conversions.iter().all(|conversion| conversion.is_update);
    let action = match (is_apply, options.moving) {
        _ if is_already_copied => "Already copied",
        (false, _) if is_update => "Preview: append the new turns of",
        (true, _) if is_update => "Appended the new turns of",
        (false, None) => "Preview: copy",
        (false, Some(_)) => "Preview: move",
        (true, None) => "Copied",
        (true, Some(_)) => "Moved",
    };
    let source_names: IndexSet<&str> = conversions.iter().map(|conversion| conversion.manifest.source.format).collect();
    let source_labels: Vec<&str> =
        source_names.into_iter().map(|name| agent(name).map_or(name, |agent| agent.label)).collect();
    let session_count = format_count(conversions.len(), "session");
    format!("{action} {session_count} from {} to {}", source_labels.join(", "), options.to.label)
}

fn print_batch_table(console: &mut Console, conversions: &[Conversion], is_apply: bool) -> io::Result<()> {
    let ids = conversions.iter().map(|Conversion { manifest, .. }| {
        if is_apply { manifest.target.session_id.as_str() } else { manifest.source.session_id.as_str() }
    });
    let mut rows = Vec::new();
    for (conversion, short_id) in conversions.iter().zip(abbreviate_ids(ids)) {
        rows.push([
            get_serde_name(conversion.status),
            short_id,
            conversion.manifest.carried.messages.to_string(),
            conversion.title.clone().unwrap_or_default(),
        ]);
    }
    let id_heading = if is_apply { "NEW ID" } else { "ID" };
    let columns = [("STATUS", PLAIN), (id_heading, DIM), ("MESSAGES", PLAIN), ("TITLE", PLAIN)];
    Table { columns, shrinkable_columns: &[3] }.print(console, rows)?;
    writeln!(console)
}

fn format_carried_totals(conversions: &[Conversion]) -> String {
    format_nonzero_counts(&[
        (sum_counts(conversions, |manifest| manifest.carried.messages as u64), "message"),
        (sum_counts(conversions, |manifest| manifest.carried.summaries as u64), "summary"),
        (sum_counts(conversions, |manifest| manifest.carried.images as u64), "image"),
    ])
}

fn format_omitted_totals(conversions: &[Conversion]) -> String {
    let mut totals = Vec::new();
    for (counter, noun) in OMITTED_COUNTERS {
        let total = sum_counts(conversions, |manifest| manifest.dropped_events.get(&counter).copied().unwrap_or(0));
        totals.push((total, noun));
    }
    format_nonzero_counts(&totals)
}

fn sum_counts(conversions: &[Conversion], get_count: impl Fn(&Manifest) -> u64) -> u64 {
    conversions.iter().map(|conversion| get_count(&conversion.manifest)).sum()
}

fn format_nonzero_counts(counts: &[(u64, &str)]) -> String {
    let nonzero_counts = counts.iter().filter(|(count, _)| *count > 0);
    nonzero_counts.map(|&(count, noun)| format_count(count, noun)).collect::<Vec<_>>().join(", ")
}

/// The location and the size of the originals of a move.
fn describe_backups(console: &Console, conversions: &[Conversion], is_apply: bool) -> String {
    let backups: Vec<&SetAside> = conversions.iter().flat_map(|conversion| &conversion.set_aside).collect();
    let Some(first_backup) = backups.first() else { return "permanently deleted".into() };
    // Each applied move has a subdirectory. A preview already names their parent.
    let directory = match first_backup.path.parent() {
        Some(parent) if is_apply && backups.len() > 1 => console.format_path(parent),
        _ => console.format_path(&first_backup.path),
    };
    match backups.iter().map(|backup| backup.bytes).sum() {
        0 => format!("set aside in {directory}"),
        byte_count => format!("set aside in {directory} ({})", format_bytes(byte_count)),
    }
}

/// The warnings that have the same code.
struct WarningGroup<'a> {
    first_session_id: &'a str,
    first_message: &'a str,
    count: usize,
}

/// Prints the first warning of each code.
fn print_warnings(console: &mut Console, conversions: &[Conversion]) -> io::Result<()> {
    let mut groups = BTreeMap::new();
    for Conversion { manifest, .. } in conversions {
        for warning in manifest.warnings.iter().filter(|warning| !REDUNDANT_WARNINGS.contains(&warning.code)) {
            let group = groups.entry(warning.code).or_insert(WarningGroup {
                first_session_id: &manifest.source.session_id,
                first_message: &warning.message,
                count: 0,
            });
            group.count += 1;
        }
    }
    if !groups.is_empty() {
        writeln!(console)?;
    }
    for WarningGroup { first_session_id, first_message, count } in groups.into_values() {
        let message = if conversions.len() == 1 {
            first_message.to_owned()
        } else if count == 1 {
            format!("{first_message} (in {first_session_id})")
        } else {
            format!("{first_message} (in {first_session_id} and {} more)", count - 1)
        };
        writeln!(console, "{} {}", console.style_text(WARNING, "warning:"), console.style_text(PLAIN, &message))?;
    }
    Ok(())
}

fn print_resume_hint(console: &mut Console, conversions: &[Conversion], options: &Options) -> io::Result<()> {
    let Some(newest) = conversions.first() else { return Ok(()) };
    if let Some(command) = ClientCommand::from(newest).format_for_shell() {
        let label = if conversions.len() > 1 { "Resume the first with" } else { "Resume with" };
        writeln!(console, "\n{label}:\n  {}", console.style_text(ACCENT, &command))?;
    } else if newest.manifest.target.store.is_some() {
        writeln!(console, "\nStart {} and select the session from its list.", options.to.label)?;
    }
    Ok(())
}

fn print_undo_hint(console: &mut Console, conversions: &[Conversion]) -> io::Result<()> {
    if let Some(undoable) = conversions.iter().find(|conversion| conversion.set_aside.is_some() || conversion.is_update)
        && let Some(operation_id) = &undoable.operation
        && let Some((run_id, _)) = operation_id.split_once('-')
    {
        let command = format!("asb undo {run_id} --apply");
        let action = if undoable.is_update { "update" } else { "move" };
        writeln!(console, "Undo the {action} with:\n  {}", console.style_text(ACCENT, &command))?;
    }
    Ok(())
}

pub fn print_apply_hint(console: &mut Console, conversions: &[Conversion]) -> io::Result<()> {
    if conversions.iter().any(|conversion| conversion.status == ConversionStatus::Preview) {
        writeln!(console, "\nNothing was written. Add --apply to convert.")
    } else {
        writeln!(console, "\nAdd --again to create a new copy.")
    }
}
