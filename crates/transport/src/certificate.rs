//! Ordinary TLS, with a certificate, for the ports that clients use.

use std::io;
use std::sync::Arc;

use framing::invalid;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use crate::Cipher;
use crate::stream::Duplex;

/// None of these quotes a file, which may hold a key.
#[derive(Debug, thiserror::Error)]
pub enum BadCertificate {
    #[error("found no PEM certificate, or a damaged one")]
    NoCertificate,
    #[error("found no PEM private key, or one that is damaged or has a passphrase")]
    NoKey,
    #[error("the key does not belong to the first certificate")]
    OtherKey,
    #[error("{0}")]
    Unusable(rustls::Error),
}

pub fn crypto_provider() -> Arc<CryptoProvider> {
    #[allow(deprecated, reason = "it lacks post-quantum key exchange, but builds with only a C compiler")]
    Arc::new(rustls::crypto::ring::default_provider())
}

/// At least one. Other sections are skipped.
pub fn parse_certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, BadCertificate> {
    let parsed: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    parsed.ok().filter(|chain| !chain.is_empty()).ok_or(BadCertificate::NoCertificate)
}

/// A server's chain and its key. It offers TLS 1.2 and 1.3.
#[derive(Clone)]
pub struct Certificate(Arc<ServerConfig>);

impl Certificate {
    pub fn from_pem(chain: &str, key: &str) -> Result<Self, BadCertificate> {
        let chain = parse_certificates(chain)?;
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(|_| BadCertificate::NoKey)?;
        let builder =
            ServerConfig::builder_with_provider(crypto_provider()).with_safe_default_protocol_versions();
        match builder.and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key)) {
            Ok(config) => Ok(Self(Arc::new(config))),
            Err(rustls::Error::InconsistentKeys(_)) => Err(BadCertificate::OtherKey),
            Err(error) => Err(BadCertificate::Unusable(error)),
        }
    }

    /// For a new connection on an event loop. The handshake happens as it is read from and flushed.
    pub fn cipher(&self) -> io::Result<Cipher> {
        Ok(Cipher::new(ServerConnection::new(self.0.clone()).map_err(invalid)?.into()))
    }

    /// For a new connection on the tokio runtime.
    pub async fn accept(&self, socket: TcpStream) -> io::Result<Box<dyn Duplex>> {
        Ok(Box::new(TlsAcceptor::from(self.0.clone()).accept(socket).await?))
    }
}
