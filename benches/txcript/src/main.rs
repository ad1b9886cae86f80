//! `txcript-peer list FROM`, `search FROM TEXT` or `convert FROM TO`, over every session of the agent FROM.

use txcript::search::{Query, search};
use txcript::{HarnessId, local};

type BoxError = Box<dyn std::error::Error>;

fn parse_harness_id(name: &str) -> Result<HarnessId, BoxError> {
    match name {
        "codex" => Ok(HarnessId::Codex),
        "claude" => Ok(HarnessId::ClaudeCode),
        "pi" => Ok(HarnessId::Pi),
        _ => Err(format!("unknown agent {name}").into()),
    }
}

fn main() -> Result<(), BoxError> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [action, from, rest @ ..] = args.as_slice() else {
        return Err("usage: txcript-peer list|search|convert FROM [TEXT|TO]".into());
    };
    let sessions = local::discover_harness(parse_harness_id(from)?)?;
    if sessions.is_empty() {
        return Err(format!("{from} has no sessions").into());
    }
    for session in sessions {
        match (action.as_str(), rest) {
            ("convert", [to]) => println!("{}", local::write(parse_harness_id(to)?, &session.read()?, None)?.id),
            ("search", [text]) => println!("{}", search(&session.read()?, &Query::substring(text)).len()),
            _ => println!("{} {:?}", session.meta.id, session.meta.title),
        }
    }
    Ok(())
}
