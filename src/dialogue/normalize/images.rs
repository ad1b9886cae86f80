//! Normalizes images for the limits of providers.

use rayon::prelude::*;

use super::TargetLimits;
use super::budget::{Budget, MAX_SMALL_IMAGE_SIDE};
use super::context::find_live_start;
use super::source_digest::TrackedMessages;
use crate::dialogue::image::MAX_BASE64_LENGTH;
use crate::dialogue::{Image, Message, Role};
use crate::manifest::{ConversionStats, Counter, WarningCode};

/// Providers reject an image with a longer side.
const MAX_SIDE: usize = 8000;

#[derive(Clone, Copy, PartialEq)]
enum ImageEdit {
    Keep,
    SetMime(&'static str),
    Downscale,
    Drop,
}

/// Corrects media types, downscales oversized images, and drops those that the target or a provider does not accept.
pub(super) fn normalize_images(messages: &mut TrackedMessages, limits: TargetLimits, stats: &mut ConversionStats) {
    let mut accepted_images = Vec::new();
    for message in messages.iter() {
        let max_count = if message.role == Role::User { limits.max_images_per_message } else { 0 };
        let images = message.images.iter().enumerate();
        accepted_images.extend(images.map(|(index, image)| (index < max_count).then_some(image)));
    }
    let mut edits: Vec<ImageEdit> =
        accepted_images.into_par_iter().map(|image| image.map_or(ImageEdit::Drop, choose_edit)).collect();
    if edits.iter().all(|&edit| edit == ImageEdit::Keep) {
        return;
    }
    let messages = messages.get_mut();
    collect_images(messages).into_par_iter().zip(&mut edits).for_each(|(image, edit)| match *edit {
        ImageEdit::SetMime(mime) => image.mime = mime.into(),
        ImageEdit::Downscale if !downscale_image(image) => *edit = ImageEdit::Drop,
        _ => {}
    });
    let mut remaining_edits = edits.iter();
    for message in messages {
        message.images.retain(|_| remaining_edits.next() != Some(&ImageEdit::Drop));
    }
    let count_edits = |expected| edits.iter().filter(|&&edit| edit == expected).count();
    let dropped_count = count_edits(ImageEdit::Drop);
    stats.add(Counter::DroppedImage, dropped_count);
    if dropped_count > 0 {
        let warning = format!("{dropped_count} image(s) cannot be decoded or are of a type that providers reject");
        stats.warn(WarningCode::ImagesDropped, warning);
    }
    record_downscaled(count_edits(ImageEdit::Downscale), stats);
}

/// Downscales the large images of a live context that has too many images for their size.
pub(super) fn limit_live_images(messages: &mut TrackedMessages, budget: Budget, stats: &mut ConversionStats) {
    let live_start = find_live_start(messages);
    let live = &messages[live_start..];
    if live.iter().all(|message| message.images.is_empty()) {
        return;
    }
    let suffix = budget.select_suffix_for_downscaling(live);
    if !budget.requires_downscaling(suffix.usage) {
        return;
    }
    let mut images = collect_images(&mut messages.get_mut()[live_start + suffix.start..]);
    images.retain(|image| {
        image.read_metadata().is_some_and(|metadata| metadata.get_longest_side() > MAX_SMALL_IMAGE_SIDE)
    });
    // An image that cannot be decoded stays, and the boundary then limits the image count.
    let downscaled_count = images.into_par_iter().map(|image| usize::from(downscale_image(image))).sum();
    record_downscaled(downscaled_count, stats);
}

fn collect_images(messages: &mut [Message]) -> Vec<&mut Image> {
    messages.iter_mut().flat_map(|message| &mut message.images).collect()
}

fn choose_edit(image: &Image) -> ImageEdit {
    let Some(metadata) = image.validate().filter(|metadata| metadata.width > 0 && metadata.height > 0) else {
        return ImageEdit::Drop;
    };
    if image.data.len() > MAX_BASE64_LENGTH || metadata.get_longest_side() > MAX_SIDE {
        ImageEdit::Downscale
    } else if image.mime == metadata.mime {
        ImageEdit::Keep
    } else {
        ImageEdit::SetMime(metadata.mime)
    }
}

/// Returns false, with no change, if `image` cannot be decoded.
fn downscale_image(image: &mut Image) -> bool {
    let Some(downscaled) = image.downscale(MAX_SMALL_IMAGE_SIDE) else { return false };
    *image = downscaled;
    true
}

fn record_downscaled(image_count: usize, stats: &mut ConversionStats) {
    stats.add(Counter::DownscaledImage, image_count);
    if image_count > 0 {
        let warning = format!("oversized images are downscaled to at most {MAX_SMALL_IMAGE_SIDE} pixels a side");
        stats.warn(WarningCode::ImagesDownscaled, warning);
    }
}
