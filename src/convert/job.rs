//! The validated options and the state that all sessions of a run share.

use std::path::PathBuf;

use jiff::Timestamp;

use super::{DEFAULT_MAX_CONTEXT, MIN_HANDOFF_TOKENS, Options, Output};
use crate::changes::{Spool, SpoolMode};
use crate::cut::Operation;
use crate::env::Env;
use crate::error::{Error, ErrorCode, Result};
use crate::stores::{Destination, Home, Target};
use crate::support::files;
use crate::writers::Writer;

pub struct ConversionJob<'a> {
    pub env: &'a Env,
    pub options: &'a Options,
    /// `options.output` with absolute paths. The home of a store is in `destination`.
    pub output: Output,
    pub destination: Destination,
    pub target: &'static dyn Target,
    pub writer: Box<dyn Writer>,
    /// Whether the run has a transaction, and is not a preview.
    pub is_apply: bool,
    pub run_id: String,
    pub start_time: Timestamp,
}

impl<'a> ConversionJob<'a> {
    /// Fails if the options do not apply to the target agent, or if its store cannot be written.
    pub fn new(env: &'a Env, options: &'a Options, is_apply: bool) -> Result<Self> {
        let agent = options.to;
        let Some(target) = agent.target else {
            return Err(Error::new(ErrorCode::Unsupported, format!("asb only reads {}'s sessions", agent.label)));
        };
        let default_home = agent.get_homes(env).into_iter().next();
        check_output(options, target, default_home.is_some())?;
        if let Some(token_count @ ..MIN_HANDOFF_TOKENS) = options.handoff_tokens {
            let cause = format!("--handoff-tokens is {token_count}, expected at least {MIN_HANDOFF_TOKENS}");
            return Err(Error::new(ErrorCode::BadOption, cause).hint("omit --handoff-tokens, or raise it"));
        }
        let is_store_copy = matches!(options.output, Output::Store(_)) && options.moving.is_none() && !options.again;
        if options.update.is_some() && !is_store_copy {
            let cause = "--update cannot be combined with --move, --again, --output or --output-dir";
            return Err(Error::new(ErrorCode::BadOption, cause).hint("omit one of the two"));
        }
        let output = match &options.output {
            Output::Store(_) => Output::Store(None),
            Output::File(file) => Output::File(env.resolve_path(file)),
            Output::Directory(directory) => Output::Directory(env.resolve_path(directory)),
            Output::Stream => Output::Stream,
        };
        if options.external_index.is_some() && !agent.store.has_external_index() {
            let cause = format!("--target-state-db does not apply to {}", agent.label);
            return Err(Error::new(ErrorCode::BadOption, cause).hint("omit --target-state-db"));
        }
        let home = match &options.output {
            Output::Store(Some(root)) => agent.get_home_at(env, &env.resolve_path(root)),
            _ => default_home.unwrap_or_else(|| agent.get_home_at(env, env.cwd())),
        };
        let destination = Destination {
            home: Home { external_index: options.external_index.as_ref().map(|path| env.resolve_path(path)), ..home },
            is_portable: !matches!(output, Output::Store(_)),
            provider: options.provider.clone(),
            model: options.model.clone(),
            account_id: options.account_id.clone(),
        };
        let writer = target.create_writer(&destination)?;
        let run_id = Operation::generate_run_id();
        Ok(Self { env, options, output, destination, target, writer, is_apply, run_id, start_time: Timestamp::now() })
    }

    /// The token limit of the live context; 0 for no limit.
    pub fn get_max_context(&self) -> usize {
        self.options.max_context.unwrap_or(if self.target.get_limits().is_passthrough {
            0
        } else {
            DEFAULT_MAX_CONTEXT
        })
    }

    /// The ID of the operation for the session at `index` in the run.
    pub fn format_operation_id(&self, index: usize) -> String {
        format!("{}-{}", self.run_id, index + 1)
    }

    pub fn create_spool(&self) -> Spool {
        Spool::new(match self.output {
            Output::Stream => SpoolMode::Print,
            _ if self.is_apply => SpoolMode::Apply(self.env.asb_home()),
            _ => SpoolMode::Preview,
        })
    }

    pub fn is_forced(&self) -> bool {
        self.options.moving.is_some_and(|moving| moving.force)
    }

    pub fn is_model_overridden(&self) -> bool {
        self.options.provider.is_some() || self.options.model.is_some()
    }

    /// The path of the portable file for the new session `session_id`; `None` if it is written to a store.
    pub fn get_portable_path(&self, session_id: &str) -> Option<PathBuf> {
        match &self.output {
            Output::Store(_) => None,
            Output::File(file) => Some(file.clone()),
            Output::Directory(directory) => Some(directory.join(self.get_portable_name(session_id)?)),
            Output::Stream => Some(self.get_portable_name(session_id)?.into()),
        }
    }

    fn get_portable_name(&self, session_id: &str) -> Option<String> {
        Some(format!("{}-{session_id}{}", self.options.to.name, self.target.get_file_suffix()?))
    }

    /// The environment variables that make the client use the destination, if that is not its default home.
    pub fn get_resume_env(&self) -> Vec<(String, String)> {
        self.options.to.get_resume_env(&self.destination.home)
    }
}

/// Fails if `target` does not support `options.output`.
fn check_output(options: &Options, target: &dyn Target, has_store: bool) -> Result<()> {
    let agent = options.to;
    if matches!(options.output, Output::Store(_)) {
        if !has_store {
            let cause = format!("`{}` has no store", agent.name);
            return Err(Error::new(ErrorCode::BadOption, cause).hint("give --output FILE or --output-dir DIR"));
        }
        return Ok(());
    }
    let Some(suffix) = target.get_file_suffix() else {
        let cause = format!("a session of {} is not one file", agent.label);
        return Err(Error::new(ErrorCode::BadOption, cause).hint("use --target-home DIR"));
    };
    // A JSON or JSONL file may have any name.
    if let Output::File(file) = &options.output
        && !matches!(suffix, ".json" | ".jsonl")
        && !files::get_name(file).ends_with(suffix)
    {
        let cause = format!("--output {} must end in {suffix} for {}", file.display(), agent.label);
        return Err(Error::new(ErrorCode::BadOption, cause).hint("rename the output"));
    }
    Ok(())
}
