//! zstd decompression with a limit on the expansion ratio.

use std::io::{self, BufReader, Read, Take};
use std::path::Path;

use crate::error::{Error, ErrorCode, PathContext, Result};

/// The output may be this large, plus [`MAX_EXPANSION_RATIO`] times the compressed bytes read so far.
const BASE_OUTPUT_LIMIT: u64 = 64 << 20;
const MAX_EXPANSION_RATIO: u64 = 1000;

pub fn has_zstd_extension(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "zst" || extension == "zstd")
}

/// Decompresses `input`, the content of `path`, if `path` has a zstd extension.
pub fn decompress_if_zstd<'a>(path: &Path, input: impl Read + Send + 'a) -> Result<Box<dyn Read + Send + 'a>> {
    Ok(if has_zstd_extension(path) { Box::new(decompress_zstd(input).with_path(path)?) } else { Box::new(input) })
}

/// Decompresses every frame. A truncated last frame gives `UnexpectedEof`.
pub fn decompress_zstd(compressed: impl Read) -> io::Result<impl Read> {
    Ok(BoundedDecoder {
        decoder: zstd::Decoder::with_buffer(BufReader::new(compressed.take(u64::MAX)))?,
        output_size: 0,
    })
}

struct BoundedDecoder<R> {
    /// The `Take` counts the compressed bytes.
    decoder: zstd::Decoder<'static, BufReader<Take<R>>>,
    output_size: u64,
}

impl<R: Read> Read for BoundedDecoder<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let byte_count = self.decoder.read(buffer).map_err(|error| match error.kind() {
            io::ErrorKind::Other => {
                io::Error::other(Error::new(ErrorCode::Unreadable, format!("invalid zstd data: {error}")))
            }
            _ => error,
        })?;
        self.output_size += byte_count as u64;
        let input_size = u64::MAX - self.decoder.get_ref().get_ref().limit();
        if self.output_size.saturating_sub(BASE_OUTPUT_LIMIT) / MAX_EXPANSION_RATIO > input_size {
            let cause = format!("the zstd data expands to more than {MAX_EXPANSION_RATIO} times its size");
            let hint = "if it is a valid session, decompress it with `zstd -d` and pass the result";
            return Err(io::Error::other(Error::new(ErrorCode::TooLarge, cause).hint(hint)));
        }
        Ok(byte_count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_expansion_limit_depends_on_the_bytes_read_and_not_on_the_input_size() {
        let frame = zstd::encode_all(&[b'\n'; 1 << 20][..], 1).unwrap();
        let mut output = Vec::new();
        let error = decompress_zstd(&frame.repeat(100_000)[..]).unwrap().read_to_end(&mut output).unwrap_err();
        assert_eq!(Error::from(error).code, ErrorCode::TooLarge);
        assert!((64..80).contains(&(output.len() >> 20)));
    }
}
