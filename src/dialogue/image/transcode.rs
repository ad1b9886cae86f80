//! Decoding, resizing and encoding images, in bounded memory.

use std::io::Cursor;
use std::sync::{Mutex, PoisonError};

use image::codecs::jpeg::JpegEncoder;
use image::imageops::FilterType;
use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, Limits, Rgb, RgbImage};

use super::{Image, MAX_BASE64_LENGTH};

/// A few bytes can declare a huge canvas. This is 89 megapixels of RGB.
const MAX_DECODED_BYTES: u64 = 256 << 20;
/// An image with more pixels is decoded under [`LARGE_IMAGE_LOCK`], and resized without a floating-point buffer.
const LARGE_IMAGE_PIXELS: usize = 9_000_000;
const MAX_STRETCHED_SIDE: usize = 4096;
const JPEG_QUALITY: u8 = 85;

/// Keeps the peak memory independent of the thread count.
static LARGE_IMAGE_LOCK: Mutex<()> = Mutex::new(());

impl Image {
    /// An upright copy of at most `max_side` pixels a side and [`MAX_BASE64_LENGTH`]; `None` if decoding fails.
    pub(in crate::dialogue) fn downscale(&self, max_side: usize) -> Option<Self> {
        let metadata = self.read_metadata()?;
        let mut side = u32::try_from(metadata.get_longest_side().min(max_side)).ok()?;
        let mut pixels = if metadata.width.saturating_mul(metadata.height) > LARGE_IMAGE_PIXELS {
            let _guard = LARGE_IMAGE_LOCK.lock().unwrap_or_else(PoisonError::into_inner);
            self.decode_resized(|pixels| pixels.thumbnail(side, side))?
        } else {
            self.decode_resized(|pixels| pixels.resize(side, side, FilterType::Triangle))?
        };
        // PNG keeps the text of a screenshot sharp.
        if metadata.mime != "image/jpeg"
            && let Some(png) = encode_png(&pixels)
        {
            return Some(png);
        }
        while side > 0 {
            if let Some(jpeg) = encode_jpeg(&pixels) {
                return Some(jpeg);
            }
            side = side * 3 / 4;
            pixels = pixels.resize(side, side, FilterType::Triangle);
        }
        None
    }

    /// A PNG copy, stretched so that each side is at least `min_side`; `None` if that is too large or decoding fails.
    pub(crate) fn to_png(&self, min_side: u32) -> Option<Self> {
        if self.read_metadata()?.get_longest_side() > MAX_STRETCHED_SIDE {
            return None;
        }
        encode_png(&self.decode_resized(|pixels| {
            pixels.resize_exact(pixels.width().max(min_side), pixels.height().max(min_side), FilterType::Nearest)
        })?)
    }

    /// Applies `resize`, then the EXIF orientation, which the encoders do not write.
    fn decode_resized(&self, resize: impl FnOnce(&DynamicImage) -> DynamicImage) -> Option<DynamicImage> {
        let mut reader = ImageReader::new(Cursor::new(self.decode_bytes()?)).with_guessed_format().ok()?;
        let mut limits = Limits::default();
        limits.max_alloc = Some(MAX_DECODED_BYTES);
        reader.limits(limits);
        let mut decoder = reader.into_decoder().ok()?;
        if !(1..=MAX_DECODED_BYTES).contains(&decoder.total_bytes()) {
            return None;
        }
        let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
        let mut resized = resize(&DynamicImage::from_decoder(decoder).ok()?);
        resized.apply_orientation(orientation);
        Some(resized)
    }
}

fn encode_png(pixels: &DynamicImage) -> Option<Image> {
    let mut bytes = Cursor::new(Vec::new());
    pixels.write_to(&mut bytes, ImageFormat::Png).ok()?;
    build_within_limit(bytes.get_ref())
}

/// JPEG has no alpha channel, so the image is composited over white.
fn encode_jpeg(pixels: &DynamicImage) -> Option<Image> {
    let rgba = pixels.to_rgba8();
    let opaque = RgbImage::from_fn(rgba.width(), rgba.height(), |x, y| {
        let [red, green, blue, alpha] = rgba.get_pixel(x, y).0;
        Rgb([red, green, blue].map(|channel| 255 - (u16::from(255 - channel) * u16::from(alpha) / 255) as u8))
    });
    let mut bytes = Vec::new();
    JpegEncoder::new_with_quality(&mut bytes, JPEG_QUALITY).encode_image(&opaque).ok()?;
    build_within_limit(&bytes)
}

fn build_within_limit(bytes: &[u8]) -> Option<Image> {
    Image::from_bytes(bytes).filter(|image| image.data.len() <= MAX_BASE64_LENGTH)
}
