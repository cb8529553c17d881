//! TLS 1.3 from a shared secret.
//!
//! Every node derives the same Ed25519 key from the cluster key, presents it as a raw public key
//! (RFC 7250), and accepts no other. Only a holder of the cluster key can sign the handshake.

use std::num::NonZeroU32;
use std::sync::Arc;

use ring::pbkdf2;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{AlwaysResolvesClientRawPublicKeys, Resumption};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::AlwaysResolvesServerRawPublicKeys;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::{CertifiedKey, SigningKey};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, Error, ServerConfig,
    SignatureScheme,
};
use tokio_rustls::{TlsAcceptor, TlsConnector};

pub const MIN_KEY_BYTES: usize = 16;

const SALT: &[u8] = b"ringleader cluster key 1";

/// Anyone who connects sees the public key and can test guesses against it, so a guess is made costly.
const ROUNDS: NonZeroU32 = NonZeroU32::new(100_000).unwrap();

/// The PKCS #8 document of an Ed25519 key is this, then the 32-byte seed (RFC 8410, section 7).
const PKCS8_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

#[derive(Debug, thiserror::Error)]
#[error("the cluster key must have at least {MIN_KEY_BYTES} bytes: make one with `openssl rand -hex 32`")]
pub struct ShortKey;

pub struct ClusterKey {
    pub(crate) connector: TlsConnector,
    pub(crate) acceptor: TlsAcceptor,
}

impl ClusterKey {
    pub fn derive(secret: &[u8]) -> Result<Self, ShortKey> {
        if secret.len() < MIN_KEY_BYTES {
            return Err(ShortKey);
        }
        let mut seed = [0; 32];
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, ROUNDS, SALT, secret, &mut seed);
        let document = PrivatePkcs8KeyDer::from([PKCS8_PREFIX, &seed].concat());
        let key =
            rustls::crypto::ring::sign::any_eddsa_type(&document).expect("every seed is an Ed25519 key");
        Ok(Self::pin(key).expect("the ring provider supports TLS 1.3"))
    }

    fn pin(key: Arc<dyn SigningKey>) -> Result<Self, Error> {
        let provider = crate::crypto_provider();
        let public_key = key.public_key().expect("an Ed25519 key knows its public half").into_owned();
        let presented = Arc::new(CertifiedKey::new(vec![public_key.to_vec().into()], key));
        let pinned = Arc::new(Pinned { public_key, algorithms: provider.signature_verification_algorithms });

        let mut client = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(pinned.clone())
            .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(presented.clone())));
        client.resumption = Resumption::disabled();
        client.enable_sni = false;

        let mut server = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_client_cert_verifier(pinned)
            .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(presented)));
        server.send_tls13_tickets = 0;

        Ok(Self { connector: Arc::new(client).into(), acceptor: Arc::new(server).into() })
    }
}

#[derive(Debug)]
struct Pinned {
    public_key: SubjectPublicKeyInfoDer<'static>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Pinned {
    fn check(&self, presented: &CertificateDer) -> Result<(), Error> {
        if presented.as_ref() != self.public_key.as_ref() {
            return Err(CertificateError::ApplicationVerificationFailure.into());
        }
        Ok(())
    }
}

/// The methods that rustls's two verifier traits have in common.
macro_rules! verify_signatures_with_the_pinned_key {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(Error::General("TLS 1.2 is not offered".into()))
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            _: &CertificateDer,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls13_signature_with_raw_key(message, &self.public_key, signature, &self.algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check(presented).map(|()| ServerCertVerified::assertion())
    }

    verify_signatures_with_the_pinned_key!();
}

impl ClientCertVerifier for Pinned {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        presented: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check(presented).map(|()| ClientCertVerified::assertion())
    }

    verify_signatures_with_the_pinned_key!();
}
