//! `asb recover`, and the recovery with which every transaction begins.

use std::io::{self, Write};

use agent_session_bridge::cut::RecoveredOperation;
use agent_session_bridge::{Env, Result, Transaction};

use super::console::{CliResult, Console, DIM, WARNING};
use super::format::get_serde_name;
use super::history::OperationItem;
use super::report::{CommandReport, Diagnostic};

/// Acquires the lock, and reports each recovered operation on stderr.
pub fn begin_transaction(env: &Env, console: &mut Console) -> Result<Transaction> {
    let (transaction, recovered_operations) = lock_and_recover(env, console)?;
    for RecoveredOperation { operation, outcome } in recovered_operations {
        let status = match outcome {
            Ok(state) => format!("now {}", get_serde_name(state)),
            Err(error) => format!("still unfinished: {error}"),
        };
        let message = format!("the interrupted operation {} is {status}", operation.id);
        console.print_diagnostic(WARNING, "recovery", &message);
    }
    Ok(transaction)
}

/// `None` for a preview, which takes no lock and recovers nothing.
pub fn begin_unless_preview(env: &Env, is_apply: bool, console: &mut Console) -> Result<Option<Transaction>> {
    if is_apply { begin_transaction(env, console).map(Some) } else { Ok(None) }
}

fn lock_and_recover(env: &Env, console: &mut Console) -> Result<(Transaction, Vec<RecoveredOperation>)> {
    Transaction::begin(env, || console.print_diagnostic(DIM, "waiting", "another asb process holds the lock"))
}

pub fn run_recover(env: &Env, console: &mut Console) -> CliResult {
    let recovered_operations = if env.asb_home().exists() { lock_and_recover(env, console)?.1 } else { Vec::new() };
    let mut report = CommandReport::new("recover", true);
    for RecoveredOperation { operation, outcome } in &recovered_operations {
        match outcome {
            Ok(state) => report.results.push(OperationItem::new(operation, state, ())),
            Err(error) => report.errors.push(Diagnostic::new(&operation.id, error.clone())),
        }
    }
    report.print(console, print_recovered)
}

fn print_recovered(console: &mut Console, items: &[OperationItem<()>]) -> io::Result<()> {
    if items.is_empty() {
        writeln!(console, "No operation was interrupted.")?;
    }
    for item in items {
        writeln!(console, "{} is now {}.", item.id, item.status)?;
    }
    Ok(())
}
