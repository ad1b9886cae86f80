//! A mock model server on loopback that records its requests, with the protocols of OpenAI, Anthropic and Google.
//!
//! Directives in the newest prompt control it: `[[say: TEXT]]` is the reply, `[[run: COMMAND]]` calls the shell tool first, and
//! `[[tool: NAME JSON ]]` calls the tool `NAME` or `NAMESPACE.NAME` first. `[[limit]]` fails the request with a usage limit.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tiny_http::{Header, Method, Request, Response, Server};

const SHELL_TOOLS: [&str; 8] = [
    "bash",
    "shell",
    "exec_command",
    "run_shell_command",
    "run_terminal_command",
    "terminal",
    "execute",
    "run_commands",
];

/// One message of a request. The role is `system`, `user`, `assistant` or `tool`.
#[derive(Debug, Clone)]
pub struct RequestMessage {
    pub role: String,
    pub text: String,
    pub image_count: usize,
}

pub struct MockModel {
    pub url: String,
    requests: Arc<Mutex<Vec<Value>>>,
    server: Arc<Server>,
}

impl MockModel {
    pub fn start() -> Self {
        let server = Arc::new(Server::http("127.0.0.1:0").unwrap());
        let model =
            Self { url: format!("http://{}", server.server_addr()), requests: Arc::default(), server: server.clone() };
        let requests = model.requests.clone();
        std::thread::spawn(move || {
            for request in server.incoming_requests() {
                handle_request(request, &requests);
            }
        });
        model
    }

    pub fn clear_requests(&self) {
        self.requests.lock().unwrap().clear();
    }

    /// Clears the recorded requests, and returns the body of the longest one that declares tools.
    /// Auxiliary requests, such as those for a title, declare none.
    pub fn take_turn_request(&self) -> Value {
        let requests = std::mem::take(&mut *self.requests.lock().unwrap());
        requests
            .into_iter()
            .max_by_key(|body| (!get_array(&body["tools"]).is_empty(), extract_request_messages(body).len()))
            .expect("the client sent no request")
    }
}

impl Drop for MockModel {
    fn drop(&mut self) {
        self.server.unblock();
    }
}

fn get_array(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn get_type(value: &Value) -> &str {
    value["type"].as_str().unwrap_or_default()
}

/// The messages of a request body, in any of the protocols.
pub fn extract_request_messages(body: &Value) -> Vec<RequestMessage> {
    ["messages", "input", "contents"]
        .into_iter()
        .flat_map(|key| get_array(&body[key]))
        .filter_map(parse_message)
        .collect()
}

fn parse_message(item: &Value) -> Option<RequestMessage> {
    let content = item.get("content").unwrap_or(&item["parts"]);
    let parts = get_array(content);
    let is_tool_result = get_type(item).ends_with("_output")
        || parts.iter().any(|part| get_type(part) == "tool_result" || part["functionResponse"].is_object());
    if is_tool_result {
        return Some(RequestMessage { role: "tool".into(), text: item.to_string(), image_count: 0 });
    }
    let role = match item["role"].as_str()? {
        "model" => "assistant",
        "developer" => "system",
        role => role,
    };
    let text = match content.as_str() {
        Some(text) => text.to_owned(),
        None => Vec::from_iter(parts.iter().filter_map(|part| part["text"].as_str())).join("\n"),
    };
    let image_count =
        parts.iter().filter(|part| get_type(part).contains("image") || part["inlineData"].is_object()).count();
    Some(RequestMessage { role: role.into(), text, image_count })
}

enum Reply {
    Text(String),
    ToolCall(String, Value),
}

/// The argument of the last `[[name: ARGUMENT]]` in `prompt`.
fn find_directive<'a>(prompt: &'a str, name: &str) -> Option<&'a str> {
    let (_, suffix) = prompt.rsplit_once(&format!("[[{name}: "))?;
    Some(suffix.split_once("]]")?.0)
}

fn find_shell_tool(body: &Value) -> Option<&Value> {
    let mut tools = Vec::new();
    for tool in get_array(&body["tools"]) {
        match get_array(&tool["functionDeclarations"]) {
            [] => tools.push(tool.get("function").unwrap_or(tool)),
            declarations => tools.extend(declarations),
        }
    }
    tools
        .into_iter()
        .find(|tool| SHELL_TOOLS.contains(&tool["name"].as_str().unwrap_or_default().to_lowercase().as_str()))
}

/// Fills the other required parameters of `tool` with a placeholder.
fn build_shell_call(tool: &Value, command: &str) -> Reply {
    let schema =
        ["parameters", "input_schema", "parametersJsonSchema"].into_iter().find_map(|key| tool.get(key)).unwrap();
    let mut arguments = json!({});
    for key in get_array(&schema["required"]) {
        let key = key.as_str().unwrap();
        arguments[key] = schema["properties"][key]["enum"].get(0).cloned().unwrap_or_else(|| "A test".into());
    }
    let command_key = if schema["properties"]["cmd"].is_object() { "cmd" } else { "command" };
    if schema["properties"]["commands"].is_object() {
        arguments["commands"] = json!([command]);
    } else {
        arguments[command_key] = command.into();
    }
    Reply::ToolCall(tool["name"].as_str().unwrap().into(), arguments)
}

fn choose_reply(body: &Value) -> Reply {
    let messages = extract_request_messages(body);
    let prompt_index = messages.iter().rposition(|message| message.role == "user" && message.text.contains("[[say: "));
    let Some(prompt_index) = prompt_index else { return Reply::Text("Fine.".into()) };
    let prompt = &messages[prompt_index].text;
    let has_tool_result = messages[prompt_index..].iter().any(|message| message.role == "tool");
    if !has_tool_result && !get_array(&body["tools"]).is_empty() {
        if let Some(call) = find_directive(prompt, "tool") {
            let (name, arguments) = call.split_once(' ').unwrap();
            return Reply::ToolCall(name.into(), serde_json::from_str(arguments).unwrap());
        }
        if let Some(command) = find_directive(prompt, "run")
            && let Some(tool) = find_shell_tool(body)
        {
            return build_shell_call(tool, command);
        }
    }
    Reply::Text(find_directive(prompt, "say").unwrap_or_default().into())
}

/// The body of a non-streaming response, and the equivalent server-sent events.
type ModelResponse = (Value, Vec<Value>);

fn build_chat_completion(reply: Reply, id: &str, model: &Value) -> ModelResponse {
    let (message, finish_reason) = match reply {
        Reply::Text(text) => (json!({"role": "assistant", "content": text}), "stop"),
        Reply::ToolCall(name, arguments) => {
            let call = json!({"index": 0, "id": id, "type": "function", "function": {"name": name, "arguments": arguments.to_string()}});
            (json!({"role": "assistant", "tool_calls": [call]}), "tool_calls")
        }
    };
    let usage = json!({"prompt_tokens": 9, "completion_tokens": 1, "total_tokens": 10});
    let build_body = |object: &str, choice: Value| json!({"id": id, "object": object, "created": 1, "model": model, "choices": [choice], "usage": usage});
    let events = vec![
        build_body("chat.completion.chunk", json!({"index": 0, "delta": message, "finish_reason": null})),
        build_body("chat.completion.chunk", json!({"index": 0, "delta": {}, "finish_reason": finish_reason})),
        json!("[DONE]"),
    ];
    (build_body("chat.completion", json!({"index": 0, "message": message, "finish_reason": finish_reason})), events)
}

fn build_openai_response(reply: Reply, id: &str, model: &Value) -> ModelResponse {
    let item = match reply {
        Reply::Text(text) => {
            json!({"type": "message", "id": format!("msg_{id}"), "role": "assistant", "content": [{"type": "output_text", "text": text}]})
        }
        Reply::ToolCall(name, arguments) => {
            let mut call =
                json!({"type": "function_call", "call_id": id, "name": name, "arguments": arguments.to_string()});
            if let Some((namespace, name)) = name.split_once('.') {
                call["namespace"] = namespace.into();
                call["name"] = name.into();
            }
            call
        }
    };
    let usage = json!({"input_tokens": 9, "output_tokens": 1, "total_tokens": 10});
    let body = json!({"id": id, "object": "response", "model": model, "status": "completed", "output": [item], "usage": usage});
    let events = vec![
        json!({"type": "response.created", "response": {"id": id}}),
        json!({"type": "response.output_item.done", "output_index": 0, "item": item}),
        json!({"type": "response.completed", "response": body}),
    ];
    (body, events)
}

fn build_anthropic_message(reply: Reply, id: &str, model: &Value) -> ModelResponse {
    let (block, start_block, delta, stop_reason) = match reply {
        Reply::Text(text) => (
            json!({"type": "text", "text": text}),
            json!({"type": "text", "text": ""}),
            json!({"type": "text_delta", "text": text}),
            "end_turn",
        ),
        Reply::ToolCall(name, input) => {
            let build_block =
                |input: &Value| json!({"type": "tool_use", "id": format!("toolu_{id}"), "name": name, "input": input});
            (
                build_block(&input),
                build_block(&json!({})),
                json!({"type": "input_json_delta", "partial_json": input.to_string()}),
                "tool_use",
            )
        }
    };
    let usage = json!({"input_tokens": 9, "output_tokens": 1});
    let build_message = |content: Value, stop_reason: Option<&str>| json!({"id": format!("msg_{id}"), "type": "message", "role": "assistant", "model": model, "content": content, "stop_reason": stop_reason, "usage": usage});
    let events = vec![
        json!({"type": "message_start", "message": build_message(json!([]), None)}),
        json!({"type": "content_block_start", "index": 0, "content_block": start_block}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage}),
        json!({"type": "message_stop"}),
    ];
    (build_message(json!([block]), Some(stop_reason)), events)
}

fn build_gemini_response(reply: Reply) -> ModelResponse {
    let part = match reply {
        Reply::Text(text) => json!({"text": text}),
        Reply::ToolCall(name, arguments) => json!({"functionCall": {"name": name, "args": arguments}}),
    };
    let usage = json!({"promptTokenCount": 9, "candidatesTokenCount": 1, "totalTokenCount": 10});
    let body = json!({"candidates": [{"index": 0, "content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}], "usageMetadata": usage});
    (body.clone(), vec![body])
}

fn format_event(event: &Value) -> String {
    let name_line = event["type"].as_str().map_or_default(|name| format!("event: {name}\n"));
    let data = event.as_str().map_or_else(|| event.to_string(), str::to_owned);
    format!("{name_line}data: {data}\n\n")
}

/// `None` if `path` is not a generation endpoint.
fn build_model_response(path: &str, body: &Value) -> Option<ModelResponse> {
    let id = uuid::Uuid::new_v4().simple().to_string();
    if path.ends_with("/completions") {
        Some(build_chat_completion(choose_reply(body), &id, &body["model"]))
    } else if path.ends_with("/responses") {
        Some(build_openai_response(choose_reply(body), &id, &body["model"]))
    } else if path.ends_with("/messages") {
        Some(build_anthropic_message(choose_reply(body), &id, &body["model"]))
    } else if path.ends_with("Content") {
        Some(build_gemini_response(choose_reply(body)))
    } else {
        None
    }
}

fn send_response(request: Request, status_code: u16, content_type: &str, body: String) {
    let header = Header::from_bytes("content-type", content_type).unwrap();
    // The client may have disconnected.
    let _ = request.respond(Response::from_string(body).with_status_code(status_code).with_header(header));
}

fn is_limited(body: &Value) -> bool {
    let messages = extract_request_messages(body);
    let prompt = messages.iter().rfind(|message| message.role == "user" && message.text.contains("[["));
    prompt.is_some_and(|prompt| prompt.text.rfind("[[limit]]") > prompt.text.rfind("[[say: "))
}

/// One body has the fields by which each protocol's clients recognise a limit that a retry does not resolve.
fn send_limit_error(request: Request) {
    let violation = json!({"quotaId": "GenerateRequestsPerDayPerProjectPerModel"});
    let error = json!({
        "type": "usage_limit_reached", "code": 429, "status": "RESOURCE_EXHAUSTED",
        "message": "You have reached your usage limit: insufficient_quota. The quota is exhausted, and will reset at 00:00 UTC.",
        "details": [{"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": [violation]}],
    });
    let mut response =
        Response::from_string(json!({"type": "error", "error": error}).to_string()).with_status_code(429);
    for (name, value) in [
        ("content-type", "application/json"),
        ("x-should-retry", "false"),
        ("retry-after-ms", "1"),
        ("retry-after", "1"),
    ] {
        response.add_header(Header::from_bytes(name, value).unwrap());
    }
    // The client may have disconnected.
    let _ = request.respond(response);
}

fn handle_request(mut request: Request, requests: &Mutex<Vec<Value>>) {
    let body: Option<Value> = serde_json::from_reader(request.as_reader()).ok();
    let path = request.url().split('?').next().unwrap().to_owned();
    if body.is_none() && *request.method() == Method::Post {
        // Refusing uploads makes a client send its images inline.
        send_response(request, 404, "application/json", "{}".into());
    } else if body.as_ref().is_some_and(is_limited) {
        send_limit_error(request);
    } else if let Some(body) = body
        && let Some((response_body, events)) = build_model_response(&path, &body)
    {
        let is_streaming = body["stream"] == true || path.contains(":stream");
        requests.lock().unwrap().push(body);
        if is_streaming {
            send_response(request, 200, "text/event-stream", events.iter().map(format_event).collect());
        } else {
            send_response(request, 200, "application/json", response_body.to_string());
        }
    } else {
        // One body serves the model list and the token count endpoints.
        let response_body =
            json!({"data": [{"id": "mock-model", "object": "model"}], "input_tokens": 9, "totalTokens": 9});
        send_response(request, 200, "application/json", response_body.to_string());
    }
}
