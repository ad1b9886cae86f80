use std::io::Cursor;

use image::{GrayImage, ImageEncoder, ImageFormat, Luma};
use proptest::prelude::*;

use super::budget::measure_weight;
use super::context::find_live_start;
use super::*;
use crate::dialogue::generated::{OMISSION_MARKER, format_boundary_note, is_boundary_note};
use crate::dialogue::{DigestCache, Image, compute_digest, contains_content};
use crate::manifest::WarningCode;

fn normalize_for_session(messages: &[Message], max_context: usize, session_id: &str) -> (Dialogue, ConversionStats) {
    let mut dialogue = Dialogue { messages: messages.to_vec(), ..Dialogue::default() };
    let mut stats = ConversionStats::default();
    let command = format!("asb show {session_id}");
    let show_command = Some(command.as_str());
    let now = Timestamp::constant(1_800_000_000, 0);
    normalize_for_target(
        &mut dialogue,
        &NormalizeOptions { limits: TargetLimits::DEFAULT, max_context, show_command, now, is_continuation: false },
        &mut stats,
        &mut |_| {},
    );
    (dialogue, stats)
}

fn normalize_messages(messages: &[Message], max_context: usize) -> (Vec<Message>, ConversionStats) {
    let (dialogue, stats) = normalize_for_session(messages, max_context, "ID-1");
    (dialogue.messages, stats)
}

fn build_message(role: Role, text: &str) -> Message {
    Message::new(role, text, None)
}

fn build_turns(turn_count: usize, text: &str) -> Vec<Message> {
    (0..turn_count).flat_map(|_| [Role::User, Role::Assistant].map(|role| build_message(role, text))).collect()
}

fn build_image_turns(turn_count: usize, image: &Image) -> Vec<Message> {
    let mut messages = build_turns(turn_count, "see");
    for request in messages.iter_mut().step_by(2) {
        request.images.push(image.clone());
    }
    messages
}

fn encode_png(width: u32, height: u32) -> Vec<u8> {
    let mut bytes = Cursor::new(Vec::new());
    GrayImage::new(width, height).write_to(&mut bytes, ImageFormat::Png).unwrap();
    bytes.into_inner()
}

/// Decoders ignore the bytes after an image.
fn build_padded_image(mut bytes: Vec<u8>, byte_count: usize) -> Image {
    bytes.resize(byte_count, 0);
    Image::from_bytes(&bytes).unwrap()
}

fn get_live_context(messages: &[Message]) -> &[Message] {
    &messages[find_live_start(messages)..]
}

fn measure_live_weight(messages: &[Message]) -> usize {
    get_live_context(messages).iter().map(|message| measure_weight(&message.text)).sum()
}

fn list_image_widths(messages: &[Message]) -> Vec<usize> {
    messages.iter().flat_map(|message| &message.images).map(|image| image.validate().unwrap().width).collect()
}

#[test]
fn a_boundary_keeps_the_newest_complete_turns_and_the_last_summary() {
    let mut messages = vec![build_message(Role::Summary, "So far.")];
    messages.extend(build_turns(10, &"a".repeat(400)));
    let (messages, _) = normalize_messages(&messages, 700);
    assert_eq!((messages.len(), find_live_start(&messages)), (22, 15));
    assert_eq!(messages[15].text, format!("So far.\n\n{}", format_boundary_note(Some("asb show ID-1"))));
}

#[test]
fn a_boundary_without_a_show_command_gets_one_in_the_next_conversion() {
    let original = build_turns(10, &"a".repeat(400));
    let mut dialogue = Dialogue { messages: original.clone(), ..Dialogue::default() };
    let options = NormalizeOptions {
        limits: TargetLimits::DEFAULT,
        max_context: 700,
        show_command: None,
        now: Timestamp::MAX,
        is_continuation: false,
    };
    normalize_for_target(&mut dialogue, &options, &mut ConversionStats::default(), &mut |_| {});
    let boundary = &get_live_context(&dialogue.messages)[0];
    assert!(boundary.is_boundary() && !boundary.text.contains("asb show"));
    assert!(contains_content(&original, &dialogue.messages));
    let (messages, _) = normalize_messages(&dialogue.messages, 0);
    assert!(get_live_context(&messages)[0].text.ends_with("run: asb show ID-1]"));
}

#[test]
fn a_non_ascii_character_weighs_one_token() {
    assert_eq!(normalize_messages(&build_turns(3, &"a".repeat(100)), 400).0.len(), 6);
    assert_eq!(normalize_messages(&build_turns(3, &"价".repeat(100)), 400).0.len(), 7);
}

#[test]
fn one_request_with_many_replies_keeps_the_request_and_the_newest_replies() {
    let mut messages = vec![build_message(Role::User, "Port it.")];
    messages.extend((0..2000).map(|index| build_message(Role::Assistant, &format!("Step {index}."))));
    let (messages, _) = normalize_messages(&messages, 1000);
    let live = get_live_context(&messages);
    assert!(measure_live_weight(&messages) <= 4000 && live.len() > 200);
    assert_eq!(live[0].text.matches("Port it.").count(), 1);
    assert_eq!(live[live.len() - 1].text, "Step 1999.");
}

#[test]
fn an_oversized_message_is_quoted_by_head_and_tail_and_is_not_modified() {
    let oversized = format!("HEAD {} TAIL", "x ".repeat(9000));
    let cases = [Role::User, Role::Assistant, Role::Summary].map(|role| [(role, false), (role, true)]).concat();
    for (role, is_last) in cases {
        let mut messages = build_turns(1, "short");
        messages.push(build_message(role, &oversized));
        if !is_last {
            messages.push(build_message(Role::Assistant, "Done."));
        }
        let (messages, _) = normalize_messages(&messages, 1000);
        let live = get_live_context(&messages);
        assert!(measure_live_weight(&messages) <= 4000 && messages[2].text == oversized);
        assert!(["HEAD", OMISSION_MARKER, "TAIL"].iter().all(|part| live[0].text.contains(part)), "{role:?}");
        assert_eq!(live.len(), if is_last { 1 } else { 2 });
    }
}

#[test]
fn a_budget_below_the_note_gives_the_smallest_live_context() {
    let (messages, stats) = normalize_messages(&build_turns(2, &"a".repeat(4000)), 1);
    assert_eq!(get_live_context(&messages), &messages[4..]);
    assert!(is_boundary_note(&messages[4].text) && stats.warnings[0].code == WarningCode::ContextTooLarge);
    assert_eq!(normalize_messages(&messages, 1).0, messages);
    assert_eq!(normalize_messages(&build_turns(1, "short"), 1).0.len(), 2);
}

#[test]
fn very_short_messages_are_limited_by_their_count() {
    let (messages, _) = normalize_messages(&build_turns(10_000, "a"), 100_000);
    assert!((14_000..=15_000).contains(&get_live_context(&messages).len()));
}

#[test]
fn the_opening_placeholder_is_added_once_and_is_never_a_title_or_a_quote() {
    let mut messages = vec![build_message(Role::Assistant, "Hello.")];
    messages.extend(build_turns(20, &"word ".repeat(20)));
    let (first, _) = normalize_messages(&messages, 0);
    assert_eq!((first[0].role, first[0].text.as_str()), (Role::User, OPENING_PLACEHOLDER));
    let (second, _) = normalize_for_session(&first, 800, "ID-2");
    assert_eq!(second.messages.iter().filter(|message| message.text.contains(OPENING_PLACEHOLDER)).count(), 1);
    let titled = Dialogue { title: Some(OPENING_PLACEHOLDER.into()), ..second };
    assert!(titled.derive_title(200).unwrap().starts_with("word"));
}

#[test]
fn the_media_type_is_detected_from_the_image_bytes() {
    let png = Image::from_bytes(&encode_png(1, 1)).unwrap();
    let mislabelled = Image { mime: "image/gif".into(), ..png.clone() };
    let text = Image { mime: "image/png".into(), data: "aGVsbG8gdGhlcmUsIHdvcmxk".into() };
    let mut invalid_tail = build_padded_image(encode_png(1, 1), 9000);
    invalid_tail.data.replace_range(8000..8001, "\"");
    let images = vec![text, mislabelled, invalid_tail];
    let (messages, stats) = normalize_messages(&[Message { images, ..build_message(Role::User, "") }], 0);
    assert_eq!((&messages[0].images, stats.get_counters()[&Counter::DroppedImage]), (&vec![png], 2));
}

#[test]
fn oversized_images_are_downscaled_and_a_decompression_bomb_is_dropped() {
    let wide = Image::from_bytes(&encode_png(9000, 9)).unwrap();
    let large_file = build_padded_image(encode_png(30, 20), 5 << 20);
    let bomb = Image::from_bytes(b"GIF89a\xff\xff\xff\xff\0\0\0,\0\0\0\0\x01\0\x01\0\0\x02\x02D\x01\0;").unwrap();
    let images = vec![wide, bomb, large_file];
    let (messages, stats) = normalize_messages(&[Message { images, ..build_message(Role::User, "") }], 0);
    assert_eq!(list_image_widths(&messages), [2000, 30]);
    assert!(messages[0].images[1].data.len() < 5000);
    assert_eq!((stats.get_counters()[&Counter::DownscaledImage], stats.get_counters()[&Counter::DroppedImage]), (2, 1));
}

#[test]
fn downscaling_applies_the_exif_orientation() {
    // Orientation 6 rotates clockwise, so the white left half becomes the top. The padding moves the dimensions
    // beyond the first prefix that `read_metadata` decodes.
    let mut exif = b"MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0".to_vec();
    exif.resize(20_000, 0);
    let pixels = GrayImage::from_fn(8100, 16, |x, _| Luma([if x < 4050 { 255 } else { 0 }]));
    let mut bytes = Vec::new();
    let mut encoder = image::codecs::jpeg::JpegEncoder::new(&mut bytes);
    encoder.set_exif_metadata(exif).unwrap();
    encoder.encode_image(&pixels).unwrap();
    let (messages, _) = normalize_messages(&build_image_turns(1, &Image::from_bytes(&bytes).unwrap()), 0);
    let upright = image::load_from_memory(&messages[0].images[0].decode_bytes().unwrap()).unwrap().to_luma8();
    assert_eq!(upright.dimensions(), (4, 2000));
    assert!(upright.get_pixel(1, 100).0[0] > 200 && upright.get_pixel(1, 1900).0[0] < 50);
}

#[test]
fn images_count_as_tokens() {
    let image = Image::from_bytes(&encode_png(1500, 500)).unwrap();
    let (messages, _) = normalize_messages(&build_image_turns(9, &image), 3500);
    assert_eq!(list_image_widths(get_live_context(&messages)).len(), 3);
}

#[test]
fn request_limits_apply_without_a_token_limit() {
    let small = Image::from_bytes(&encode_png(8, 8)).unwrap();
    let large_file = build_padded_image(encode_png(8, 8), 3_000_000);
    for (image, turn_count, expected_count) in [(&small, 100, 100), (&small, 130, 100), (&large_file, 9, 7)] {
        let (messages, _) = normalize_messages(&build_image_turns(turn_count, image), 0);
        assert_eq!(list_image_widths(get_live_context(&messages)).len(), expected_count);
        assert_eq!(list_image_widths(&messages).len(), turn_count);
    }
    let (messages, _) =
        normalize_messages(&[Message { images: vec![small; 101], ..build_message(Role::User, "All") }], 0);
    assert!(messages.len() == 2 && messages[1].is_boundary() && messages[1].text.contains("All"));
    let (messages, _) = normalize_messages(&build_turns(1, &"\x01".repeat(3_000_000)), 0);
    assert_eq!(find_live_start(&messages), 1);
}

#[test]
fn large_images_are_downscaled_only_in_a_live_context_of_more_than_twenty() {
    let bytes = encode_png(2400, 2);
    let large = Image::from_bytes(&bytes).unwrap();
    assert_eq!(list_image_widths(&normalize_messages(&build_image_turns(20, &large), 0).0), [2400; 20]);
    let mut messages = build_image_turns(1, &large);
    messages.push(build_message(Role::Summary, "So far."));
    messages.extend(build_image_turns(21, &large));
    let (messages, stats) = normalize_messages(&messages, 0);
    assert_eq!(list_image_widths(&messages), [&[2400][..], &[2000; 21]].concat());
    assert_eq!(stats.get_counters()[&Counter::DownscaledImage], 21);

    let truncated = Image::from_bytes(&bytes[..40]).unwrap();
    let (messages, _) = normalize_messages(&build_image_turns(25, &truncated), 0);
    assert_eq!(list_image_widths(get_live_context(&messages)), [2400; 20]);
}

#[test]
fn a_missing_time_is_copied_from_an_adjacent_message_and_blank_messages_are_removed() {
    let time = Some(Timestamp::constant(1_700_000_000, 0));
    let messages = [("a", None), (" ", None), ("b", time), ("c", None)];
    let (messages, _) = normalize_messages(&messages.map(|(text, time)| Message::new(Role::User, text, time)), 0);
    assert_eq!(messages.iter().map(|message| message.time).collect::<Vec<_>>(), [time; 3]);
}

/// Undo deletes a target on the evidence of this digest.
#[test]
fn the_source_digest_is_that_of_the_dialogue_before_its_normalization() {
    let long_text = "a".repeat(400);
    let mut kinds = [Role::User, Role::Assistant, Role::Summary].map(|role| build_message(role, &long_text)).to_vec();
    let image = Image::from_bytes(&encode_png(8, 8)).unwrap();
    let attach_images = |role, text, images| Message { images, ..build_message(role, text) };
    kinds.extend([
        attach_images(Role::User, "", vec![image.clone(); 2]),
        build_message(Role::Summary, &format_boundary_note(Some("asb show ID-0"))),
        build_message(Role::User, ""),
        Message::new_branch_summary("Tried it.", None),
        attach_images(Role::User, " ", vec![image.clone()]),
        attach_images(Role::Assistant, "see", vec![image.clone()]),
        attach_images(Role::User, "see", vec![Image { mime: "image/jpeg".into(), ..image.clone() }]),
        attach_images(Role::User, "see", vec![Image { data: "AAAA".into(), ..image }]),
        attach_images(Role::User, "see", vec![Image::from_bytes(&encode_png(2400, 1)).unwrap(); 21]),
    ]);
    let mut random = fastrand::Rng::with_seed(1);
    let mut deferred_count = 0;
    for _ in 0..2000 {
        let kind_count = random.usize(2..=kinds.len());
        let source = Vec::from_iter((0..random.usize(..7)).map(|_| kinds[random.usize(..kind_count)].clone()));
        let options = NormalizeOptions {
            limits: TargetLimits {
                merges_assistants: random.bool(),
                max_images_per_message: random.usize(1..30),
                ..TargetLimits::DEFAULT
            },
            max_context: random.usize(..600),
            show_command: None,
            now: Timestamp::UNIX_EPOCH,
            is_continuation: false,
        };
        let mut source_digest = SourceDigest::new(&source, "ID");
        let mut cache = DigestCache::default();
        let mut is_deferred = true;
        let mut dialogue = Dialogue { messages: source.clone(), ..Dialogue::default() };
        normalize_for_target(&mut dialogue, &options, &mut ConversionStats::default(), &mut |messages| {
            is_deferred = false;
            source_digest.get_or_compute(messages, &mut cache);
        });
        deferred_count += usize::from(is_deferred);
        assert_eq!(source_digest.get_or_compute(&dialogue.messages, &mut cache), compute_digest(&source, "ID"));
    }
    assert!((400..1600).contains(&deferred_count), "{deferred_count}");
}

fn generate_message() -> impl Strategy<Value = Message> {
    let role = prop::sample::select(&[Role::User, Role::User, Role::Assistant, Role::Assistant, Role::Summary]);
    (role, "[a-z价🛒]{1,9}[ \n]", prop_oneof![1..20usize, 1..900usize])
        .prop_map(|(role, word, word_count)| build_message(role, &word.repeat(word_count)))
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn repeated_conversions_are_within_budget_are_deterministic_and_keep_all_content(
        original in prop::collection::vec(generate_message(), 1..12),
        budgets in prop::collection::vec(30..2000usize, 3),
    ) {
        let mut messages = original.clone();
        for (index, max_context) in budgets.into_iter().enumerate() {
            let session_id = format!("ID-{index}");
            let normalized = normalize_for_session(&messages, max_context, &session_id).0.messages;
            let repeated = normalize_for_session(&messages, max_context, "ID-X").0.messages;
            prop_assert!(measure_live_weight(&normalized) <= max_context * 4);
            prop_assert_eq!(compute_digest(&normalized, &session_id), compute_digest(&repeated, "ID-X"));
            prop_assert!(normalized[0].role != Role::Assistant);
            prop_assert!(contains_content(&normalized, &messages) && contains_content(&original, &normalized));
            for message in &normalized {
                prop_assert!(message.text.matches("ID-").count() <= 1);
                prop_assert!(!message.text.replace(&session_id, "").contains("ID-"));
            }
            messages = normalized;
        }
    }
}
