//! A volume's DH-HMAC-CHAP key.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use crc::{CRC_32_ISO_HDLC, Crc};
use serde::{Deserialize, Serialize};

/// `00` says that the key is used as it is.
const PREFIX: &str = "DHHC-1:00:";

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Secret(pub [u8; 32]);

impl Secret {
    /// The form that `nvme connect --dhchap-secret` takes.
    pub fn reveal(&self) -> String {
        let checksum = Crc::<u32>::new(&CRC_32_ISO_HDLC).checksum(&self.0);
        format!("{PREFIX}{}:", BASE64_STANDARD.encode([&self.0[..], &checksum.to_le_bytes()].concat()))
    }

    pub fn parse(text: &str) -> Option<Self> {
        let decoded = BASE64_STANDARD.decode(text.strip_prefix(PREFIX)?.strip_suffix(':')?).ok()?;
        Some(Self(*decoded.first_chunk()?)).filter(|secret| secret.reveal() == text)
    }
}

/// Keeps it out of logs.
impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("Secret(..)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What `nvme gen-dhchap-key` prints for the bytes 0 to 31.
    const TEXT: &str = "DHHC-1:00:AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh+KfiaR:";

    #[test]
    fn the_text_is_that_of_nvme_cli() {
        let secret = Secret(std::array::from_fn(|index| index as u8));
        assert_eq!(secret.reveal(), TEXT);
        assert_eq!(Secret::parse(TEXT), Some(secret));
        assert_eq!(Secret::parse(&TEXT.replace("AAEC", "AAED")), None);
    }
}
