//! The agent engine of Google's SDK, which shares its conversations with the CLI and the IDE. It cannot list them.

use crate::harness::{Client, Harness};

pub struct Engine {
    agent: &'static str,
    home: &'static str,
}

pub const CLI: Engine = Engine { agent: "antigravity", home: ".gemini/antigravity-cli" };
pub const DESKTOP: Engine = Engine { agent: "antigravity-desktop", home: ".gemini/antigravity-ide" };

mod cli {
    crate::checks::define_standard_tests!(super::CLI);
}

mod desktop {
    crate::checks::define_standard_tests!(super::DESKTOP);
}

const SCRIPT: &str = r#"
import asyncio, os, subprocess, sys
from google.antigravity import Agent, GeminiAPIEndpoint, LocalAgentConfig, ModelTarget

def bash(command: str) -> str:
    """Returns the output of a command."""
    return subprocess.getoutput(command)

async def main(url, home, prompt, conversation=None):
    settings = dict(api_key="none", app_data_dir=home, save_dir=os.path.join(home, "conversations"), tools=[bash])
    settings.update(model=ModelTarget(name="local", endpoint=GeminiAPIEndpoint(api_key="none", base_url=url)))
    if conversation:
        settings.update(conversation_id=conversation, session_continuation_mode="resume")
    async with Agent(LocalAgentConfig(workspaces=[os.getcwd()], **settings)) as agent:
        reply = await agent.chat(prompt)
        await reply.text()
        print(agent.conversation_id)

asyncio.run(main(*sys.argv[1:]))
"#;

impl Engine {
    fn run_script(&self, harness: &Harness, args: &[&str]) -> String {
        let home = harness.join_home(self.home);
        let stdout =
            harness.run_client(&[&["python", "-", &harness.model.url, home.to_str().unwrap()], args].concat(), SCRIPT);
        stdout.lines().last().unwrap().to_owned()
    }
}

impl Client for Engine {
    fn name(&self) -> &'static str {
        self.agent
    }

    fn configure(&self, harness: &mut Harness) {
        harness.copy_fixture_home(self.agent);
    }

    fn start_session(&self, harness: &Harness, prompt: &str) -> String {
        self.run_script(harness, &[prompt])
    }

    fn resume_session(&self, harness: &Harness, id: &str, prompt: &str) {
        self.run_script(harness, &[prompt, id]);
    }

    fn list_sessions(&self, _: &Harness) -> Option<Vec<(String, String)>> {
        None
    }
}
