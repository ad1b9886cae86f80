use std::time::{Duration, Instant};

use proptest::prelude::*;

use super::*;
use crate::dialogue::{Message, Role};
use crate::support::text;

const RANDOM_TOKEN: &str = "Zq8xK2mP9vL4nR7tW3yB";

fn redact_copy(text: &str) -> (String, usize) {
    let mut text = text.to_owned();
    let secret_count = redact_text(&mut text);
    (text, secret_count)
}

/// `§` in `template` is replaced by `secret`.
fn assert_masked(template: &str, secret: &str) {
    let expected = template.replace('§', MASK);
    assert_eq!(redact_copy(&template.replace('§', secret)), (expected.clone(), template.matches('§').count()));
    assert_eq!(redact_copy(&expected), (expected, 0));
}

#[test]
fn vendor_tokens_are_masked_in_any_context() {
    let prefixes = "sk-ant-api03- sk-proj- sk-or-v1- xai- gsk_ ghp_ github_pat_ xoxb-12-34- AIza AQ. glpat- sk_live_ \
                    hf_ hvs. SG.Zq8xK2mP9vL4nR7t. eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0. 123456789:AA";
    for prefix in prefixes.split_whitespace() {
        for template in ["密钥§。", "Use §.", r#""line\n§""#, "(§)", "a%3D§&b", "KEY=§ §"] {
            assert_masked(template, &format!("{prefix}{RANDOM_TOKEN}-_{RANDOM_TOKEN}"));
        }
    }
    assert_masked("id §", &format!("AKIA{}", "A1".repeat(8)));
}

#[test]
fn generated_values_are_masked_after_any_form_of_name() {
    for template in [
        "API_KEY_PROD=§",
        "export SECRET_KEY_BASE='§'",
        "OPENAI_KEY=§\nNEXT=1",
        "DB_PASS=§",
        "API_KEY=`§`",
        "API key: §",
        "**API key:** §",
        "my api key is §, thanks",
        r#"os.environ["API_KEY"] = "§""#,
        r#"const API_KEY: string = "§";"#,
        r#"const TOKEN: &'static str = "§";"#,
        r#"apiKey := "§""#,
        "'api_key' => '§',",
        r#"{\"api_key\": \"§\"}"#,
        r#""A=1\nTOKEN=§\nB=2""#,
        r#"define('DB_PASSWORD', '§');"#,
        "password：§，然后",
        "数据库密码是§。",
        "<password>§</password>",
        "- name: DB_PASSWORD\n  value: §",
        "tool --api-key § --verbose",
        "https://host.invalid/?access_token=§&page=2",
        "//registry.invalid/:_authToken=§",
        r#"-H "x-api-key: §" url"#,
        "Authorization: Bearer §",
        "https://§@host.invalid/repo.git",
        "API_KEY=\"§",
        "ENV GITHUB_TOKEN §",
        "my token is §",
        r#"let api_key = String::from("§");"#,
        r#"process.env.API_KEY || "§""#,
        "\"api_key\":\n  \"§\"",
        "https://host.invalid/a?sig=§&page=2",
    ] {
        assert_masked(template, RANDOM_TOKEN);
    }
}

#[test]
fn passwords_are_masked_entirely() {
    for password in ["hunter2", "Pa$$w0rd2027", "Tr0ub4dor&3", "p@ssw0rd", "ab/Zq8xK2", "p@ss/w0rd#1", "pässw0rd!"] {
        for template in [
            "DB_PASSWORD=§",
            "PGPASSWORD=§ psql",
            "password: §",
            r#"{"password": "§", "port": 1}"#,
            "postgres://shop:§@db/shop",
            "redis://:§@cache.invalid:6379/0 or https://me@mail.invalid:§@host.invalid/@scope",
            "curl -s \\\n -u admin:§ url",
            "mysql -u root -p§ shop",
            "tool --password § run",
            "CREATE USER a IDENTIFIED BY '§';",
        ] {
            assert_masked(template, password);
        }
    }
    assert_masked("DB_PASSWORD=§", "correcthorse");
    assert_masked("password: §\nport: 1", "correcthorse");
    assert_masked(r#"password = "§""#, r#"correct horse \"battery\" staple"#);
    assert_masked("spring.datasource.password=§", "CorrectHorse");
    assert_masked("jwt_secret: §", "correcthorse");
    assert_masked("password: §", "correct.horse9");
    assert_masked("curl --user 'admin:§' url", "correct horse");
    assert_masked("TELEGRAM_TOKEN=§", "123456789:AAHZq8xK2mP9vL4");
}

#[test]
fn private_keys_are_masked_with_or_without_their_footer() {
    let line = RANDOM_TOKEN.repeat(3);
    for line_break in ["\n", "\r\n", "\\n", "\\n\" +\n  \"", "\n    12\t"] {
        let lines = ["-----BEGIN RSA PRIVATE KEY-----", &line, &line, "AB==", "-----END RSA PRIVATE KEY-----"];
        assert_masked("key § ok", &lines.join(line_break));
        assert_masked("key § ok", &lines[..3].join(line_break));
    }
}

#[test]
fn code_and_prose_are_unchanged() {
    for text in [
        "let token = next_token(input);",
        "let secret: [u8; 32] = sha256(seed);",
        "fn login(password: &str, api_key: Option<String>, secret_key: Ed25519KeyPair)",
        "password = args.password2",
        "password: string\npassword: SecretStr\napi_key=resolvedKey\nsecret:\n  name: shop2027",
        r#"{"password": "Enter your password", "token": "identifier", "key": "utf8_text"}"#,
        r#"const ACCESS_TOKEN: &str = "access_token";"#,
        "API_KEY=os.getenv(\"API_KEY\") TOKEN=$GITHUB_TOKEN SECRET=${{ secrets.A }} API_KEY=<your key>",
        "MAX_TOKENS=100000000 TOKEN_FILE=/run/token1 PWD=/home/dev/shop2 CACHE_KEY=build2027",
        "task-list-of-many-long-words-here sk-learn-compatible-estimators npm_config_user_agent",
        "http://a:80/x@y https://host.invalid/@scope/a:b ssh://git@host.invalid:22/a postgres://a:${PASSWORD}@db",
        "docker run -u 1000:1000 image; mysql -u root -p shop",
        "The password is stored in a vault. The token expires. Pass: 12 tests. Use bearer authentication-schemes.",
        "if pem.starts_with(\"-----BEGIN PRIVATE KEY-----\") { parse(pem) }",
    ] {
        assert_eq!(redact_copy(text), (text.into(), 0));
    }
}

#[test]
fn repeated_fragments_take_linear_time() {
    let fragments =
        ["token=", "key", "secret=\"", "password:“", "://a:b", "@", "curl ", "mysql curl -u a:b ", "eyJa-", "sk-"];
    for fragment in fragments.into_iter().chain(["-----BEGIN PRIVATE KEY-----", "api_key=Zq8xK2mP9vL4nR7t ", "pass "]) {
        let measure = |byte_count: usize| {
            let mut text = format!("x://a:b@{}", fragment.repeat(byte_count / fragment.len()));
            let start = Instant::now();
            redact_text(&mut text);
            start.elapsed()
        };
        // A quadratic scan takes 256 times as long for 16 times the text.
        let limit = measure(8_000) * 80 + Duration::from_millis(200);
        assert!((0..3).any(|_| measure(128_000) < limit), "{fragment}");
    }
}

#[test]
fn truncation_leaves_no_part_of_a_secret() {
    let text = "psql postgres://shop:QQQQQQQQ@db/shop PASSWORD=\"QQ QQQ\" done";
    for max_chars in 0..=text.len() {
        assert!(!redact_copy(truncate_outside_secrets(text, max_chars)).0.contains('Q'), "{max_chars}");
        let mut truncated = text.to_owned();
        assert_eq!(redact_and_truncate(&mut truncated, max_chars), 2);
        assert!(truncated.len() <= max_chars && !truncated.replace(MASK, "").contains(['Q', '[']), "{truncated}");
    }
}

#[test]
fn a_title_that_is_a_truncated_prompt_is_masked() {
    for padding_length in 40..80 {
        let prompt = format!("Run\n{} postgres://shop:QQQQQQQQQQQQ@db/shop", "x".repeat(padding_length));
        for live_prompt in [&prompt, "Another prompt."] {
            let messages = vec![Message::new(Role::User, live_prompt, None)];
            let mut dialogue =
                Dialogue { title: Some(text::to_single_line(&prompt, 80)), messages, ..Dialogue::default() };
            dialogue.redact();
            let title = dialogue.title.clone().unwrap();
            assert!(title.starts_with("Run xxx") && !title.contains('Q'), "{title}");
            assert_eq!((dialogue.redact(), dialogue.title), (0, Some(title)));
        }
    }
}

const FRAGMENTS: &[&str] = &[
    "API_KEY",
    "password",
    "token",
    "密码",
    "=",
    ": ",
    " ",
    "\n",
    "\\",
    "n",
    "\"",
    "'",
    "“",
    "://",
    ":",
    "@",
    "/",
    "[",
    "]",
    "(",
    ",",
    ".",
    "sk-",
    "AKIA",
    "curl -u ",
    "Bearer ",
    "hunter2",
    "a",
    "é",
    "价",
    RANDOM_TOKEN,
    MASK,
];

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 3000,
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn redaction_is_idempotent(fragments in prop::collection::vec(prop::sample::select(FRAGMENTS), 0..24)) {
        let (masked, _) = redact_copy(&fragments.concat());
        prop_assert_eq!(redact_copy(&masked), (masked, 0));
    }
}
