//! The checks for possible loss that a move makes before anything is written.

use super::MoveOptions;
use crate::changes::RemovalPlan;
use crate::cut;
use crate::error::{Error, ErrorCode, Result};
use crate::manifest::{ConversionStats, Counter, WarningCode};
use crate::stores::Session;

/// Fails, unless `force` is set, if `source` may have dialogue that was not read. Adds to `stats` what `plan` removes
/// without converting it.
pub fn check_source(source: &Session, plan: &mut RemovalPlan, force: bool, stats: &mut ConversionStats) -> Result<()> {
    let forceable_blockers = &plan.guards.forceable_blockers;
    if !force && let Some(cause) = stats.describe_possible_loss().or(forceable_blockers.first().cloned()) {
        return Err(Error::at(ErrorCode::PossibleLoss, source.display_path(), cause));
    }
    stats.add(Counter::UnreadFile, forceable_blockers.len());
    stats.warnings.append(&mut plan.warnings);
    stats.add(Counter::RemovedSubagent, plan.subagent_count);
    if plan.subagent_count > 0 {
        let message =
            format!("{} sub-agent session(s) are removed with the source and not converted", plan.subagent_count);
        stats.warn(WarningCode::SubagentsRemoved, message);
    }
    Ok(())
}

/// Warns if `target` will expire. Fails an unforced `--purge` unless `target` is complete and permanent.
pub fn check_target(
    source: &Session,
    target: &Session,
    options: MoveOptions,
    stats: &mut ConversionStats,
) -> Result<()> {
    let uncarried = stats.list_uncarried();
    let cause = if let Err(expiry_error) = cut::check_permanence(target) {
        stats.warn(WarningCode::TargetExpires, expiry_error.cause.clone());
        expiry_error.cause
    } else if !uncarried.is_empty() {
        cut::describe_uncarried(&uncarried)
    } else {
        return Ok(());
    };
    if options.purge && !options.force {
        return Err(Error::at(ErrorCode::PossibleLoss, source.display_path(), cause)
            .hint("omit --purge to keep the original set aside, or add --force to delete it anyway"));
    }
    Ok(())
}
