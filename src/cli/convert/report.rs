//! The report of `asb convert`, and its JSON form.

use std::collections::BTreeMap;
use std::process::ExitCode;

use agent_session_bridge::catalog;
use agent_session_bridge::convert::{Conversion, ConversionStatus, Options, SetAside};
use agent_session_bridge::manifest::{Counter, Manifest, MessageCounts, NativeStore, Warning};
use serde::Serialize;

use super::execution::ConversionResults;
use super::text;
use crate::cli::client::ClientCommand;
use crate::cli::console::{CliError, Console};
use crate::cli::report::CommandReport;

impl ConversionResults {
    /// Prints the report, and returns its exit code and the successful conversions.
    pub fn print_report(
        self,
        command: &'static str,
        options: &Options,
        console: &mut Console,
    ) -> Result<(ExitCode, Vec<Conversion>), CliError> {
        let Self { is_apply, conversions, errors, warnings } = self;
        let mut report = CommandReport::new(command, is_apply);
        report.errors = errors;
        report.warnings = warnings;
        for conversion in &conversions {
            report.results.push(ConversionItem::new(conversion, is_apply, options.moving.is_some()));
        }
        report.fail_if_empty(catalog::new_no_match_error());
        let exit_code =
            report.print(console, |console, _| text::print_conversions(console, &conversions, options, is_apply))?;
        Ok((exit_code, conversions))
    }
}

#[derive(Serialize)]
struct ConversionItem<'a> {
    status: ConversionStatus,
    #[serde(flatten)]
    details: ConversionDetails<'a>,
    #[serde(flatten)]
    client_command: ClientCommand,
    #[serde(skip_serializing_if = "Option::is_none")]
    operation: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    set_aside: Option<&'a SetAside>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum ConversionDetails<'a> {
    Preview {
        mode: &'static str,
        #[serde(flatten)]
        manifest: &'a Manifest,
    },
    Applied {
        source: &'a str,
        target: &'a str,
        manifest: String,
        session_id: &'a str,
        carried: MessageCounts,
        dropped_events: &'a BTreeMap<Counter, u64>,
        warnings: &'a [Warning],
        native_store: &'a Option<NativeStore>,
    },
}

impl<'a> ConversionItem<'a> {
    fn new(conversion: &'a Conversion, is_apply: bool, is_move: bool) -> Self {
        let manifest = &conversion.manifest;
        let details = if is_apply {
            ConversionDetails::Applied {
                source: &manifest.source.path,
                target: &manifest.target.path,
                manifest: conversion.manifest_path.to_string_lossy().into_owned(),
                session_id: &manifest.target.session_id,
                carried: manifest.carried,
                dropped_events: &manifest.dropped_events,
                warnings: &manifest.warnings,
                native_store: &manifest.target.store,
            }
        } else {
            let mode = if is_move {
                "move"
            } else if conversion.is_update {
                "update"
            } else {
                "copy"
            };
            ConversionDetails::Preview { mode, manifest }
        };
        Self {
            status: conversion.status,
            details,
            client_command: conversion.into(),
            operation: conversion.operation.as_deref(),
            set_aside: conversion.set_aside.as_ref(),
        }
    }
}
