//! Seeded sessions. asb writes the dialogue, and tool calls are then appended in each agent's native format.

use std::fs;

use agent_session_bridge::dialogue::Image;
use fastrand::Rng;
use serde_json::{Value, json};

use crate::common::{PNG, Sandbox, get_string};
use crate::tool_calls::append_tool_calls;

const IMAGE_SIZE: usize = 500_000;
const MEAN_TOOL_OUTPUT_LENGTH: usize = 8000;
pub const NEEDLE: &str = "quokka ledger";
const WORDS: &str = "the a to of and in is that it for with when not we should because cart order total price invoice \
    customer checkout coupon tax refund stock cache index query schema request handler retry timeout error test build \
    returns fails reads rounds parses `src/cart.ts` \"quoted\" 购物车 订单 库存 测试";

#[derive(Clone, Copy)]
pub struct Workload {
    pub name: &'static str,
    pub session_count: usize,
    pub message_count: usize,
    /// In bytes.
    pub mean_message_length: usize,
    /// The size of the tool output of each session.
    pub tool_bytes: usize,
    /// The number of images of [`IMAGE_SIZE`] bytes in each session.
    pub image_count: usize,
}

const SMALL: Workload = Workload {
    name: "small",
    session_count: 1,
    message_count: 16,
    mean_message_length: 500,
    tool_bytes: 180_000,
    image_count: 0,
};

pub const LONG: Workload = Workload { name: "long", message_count: 100_000, tool_bytes: 0, ..SMALL };

pub const WORKLOADS: [Workload; 6] = [
    SMALL,
    Workload { name: "large", message_count: 8000, mean_message_length: 1000, tool_bytes: 185_000_000, ..SMALL },
    LONG,
    Workload { name: "images", message_count: 200, tool_bytes: 0, image_count: 100, ..SMALL },
    Workload {
        name: "project",
        session_count: 300,
        message_count: 66,
        mean_message_length: 1000,
        tool_bytes: 1_550_000,
        ..SMALL
    },
    Workload { name: "store", session_count: 5000, message_count: 8, tool_bytes: 90_000, ..SMALL },
];

impl Workload {
    /// Multiplies the number of sessions by `factor`, or the size of the session if there is only one.
    pub fn scale_by(self, factor: f64) -> Self {
        let scale_count = |count: usize| (count as f64 * factor).ceil() as usize;
        match self.session_count {
            1 => Self {
                message_count: scale_count(self.message_count),
                tool_bytes: scale_count(self.tool_bytes),
                image_count: scale_count(self.image_count),
                ..self
            },
            session_count => Self { session_count: scale_count(session_count), ..self },
        }
    }
}

/// Random text from which message texts and tool outputs are sliced.
struct TextPool(String);

impl TextPool {
    /// `format_line` gets the index and the text of each line.
    fn new(rng: &mut Rng, format_line: impl Fn(usize, String) -> String) -> Self {
        let words: Vec<&str> = WORDS.split(' ').collect();
        let mut text = String::new();
        for index in 0..20_000 {
            let line_words = Vec::from_iter((0..rng.usize(4..16)).map(|_| words[rng.usize(..words.len())]));
            text += &format_line(index, line_words.join(" "));
        }
        Self(text)
    }

    fn sample_text(&self, rng: &mut Rng, mean_length: usize) -> &str {
        let start = rng.usize(..self.0.len() / 2);
        let end = start + rng.usize(mean_length / 5..mean_length * 9 / 5);
        self.0[self.0.ceil_char_boundary(start)..self.0.ceil_char_boundary(end)].trim()
    }
}

/// A valid PNG followed by random bytes, so that it is incompressible.
fn generate_image(rng: &mut Rng) -> Image {
    let mut bytes = Image { mime: "image/png".into(), data: PNG.into() }.decode_bytes().unwrap();
    bytes.extend((0..IMAGE_SIZE).map(|_| rng.u8(..)));
    Image::from_bytes(&bytes).unwrap()
}

/// One session in 100 contains [`NEEDLE`].
fn generate_dialogue(rng: &mut Rng, pool: &TextPool, workload: Workload, session_index: usize) -> Value {
    let mut messages = Vec::new();
    for index in 0..workload.message_count {
        let needle = if session_index.is_multiple_of(100) && index == 1 { NEEDLE } else { "" };
        let text = format!("[{index}] {needle}{}", pool.sample_text(rng, workload.mean_message_length));
        let role = if index % 2 == 0 { "user" } else { "assistant" };
        let mut images = Vec::new();
        if role == "user" && index / 2 < workload.image_count {
            images.push(generate_image(rng));
        }
        let time = jiff::Timestamp::constant(1_780_000_000 + (session_index * 3000 + index) as i64, 0);
        messages.push(json!({"role": role, "text": text, "images": images, "time": time}));
    }
    messages.into()
}

/// Tool outputs whose records take about `total_size` bytes.
fn sample_tool_outputs<'a>(rng: &mut Rng, pool: &'a TextPool, total_size: usize) -> Vec<&'a str> {
    let mut outputs = Vec::new();
    let mut size = 0;
    while size < total_size {
        let output = pool.sample_text(rng, MEAN_TOOL_OUTPUT_LENGTH);
        // JSON escapes add about an eighth, and the two records about 400 bytes.
        size += output.len() * 9 / 8 + 400;
        outputs.push(output);
    }
    outputs
}

/// Writes the sessions of `workload` into the store of `agent`.
pub fn populate_store(sandbox: &Sandbox, agent: &str, workload: Workload, seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let message_pool = TextPool::new(&mut rng, |index, line| line + if index % 3 == 0 { ".\n\n" } else { ". " });
    let output_pool = TextPool::new(&mut rng, |index, line| format!("{index:6}\t    {line};\n"));
    for index in 0..workload.session_count {
        let dialogue = generate_dialogue(&mut rng, &message_pool, workload, index);
        sandbox.write_dialogue_file(&index.to_string(), &format!("Session {index} 标题"), &dialogue);
    }
    let input_directory = sandbox.join_scratch("dialogues");
    let report =
        sandbox.run_ok(&["convert", input_directory.to_str().unwrap(), "--to", agent, "--max-context", "0", "--apply"]);
    for result in report["results"].as_array().unwrap() {
        let outputs = sample_tool_outputs(&mut rng, &output_pool, workload.tool_bytes);
        append_tool_calls(agent, &get_string(&result["target"]), &get_string(&result["session_id"]), &outputs);
        fs::remove_file(get_string(&result["manifest"])).unwrap();
    }
    fs::remove_dir_all(input_directory).unwrap();
    fs::remove_dir_all(sandbox.env().asb_home()).unwrap();
}
