//! TLS over a non-blocking socket that an event loop drives.

use std::io::{self, BufRead, IoSlice, Write};

use framing::invalid;

/// How much is encrypted ahead of the socket.
const BUFFER_BYTES: usize = 256 << 10;

/// One connection's TLS state. After an error, only [`Self::flush`] is of use: it sends the alert.
pub struct Cipher(Box<rustls::Connection>);

impl Cipher {
    pub(crate) fn new(mut tls: rustls::Connection) -> Self {
        tls.set_buffer_limit(Some(BUFFER_BYTES));
        Self(Box::new(tls))
    }

    /// Appends all plaintext that is now whole to `out`. Returns whether the peer has closed its side.
    pub fn decrypt(&mut self, mut ciphertext: &[u8], out: &mut Vec<u8>) -> io::Result<bool> {
        loop {
            let state = self.0.process_new_packets().map_err(invalid)?;
            let end = out.len() + state.plaintext_bytes_to_read();
            let mut reader = self.0.reader();
            while out.len() < end {
                let chunk = reader.fill_buf()?;
                out.extend_from_slice(chunk);
                let bytes = chunk.len();
                reader.consume(bytes);
            }
            if state.peer_has_closed() || ciphertext.is_empty() {
                return Ok(state.peer_has_closed());
            }
            self.0.read_tls(&mut ciphertext)?;
        }
    }

    /// Sends what was encrypted before, then takes some of `plaintext` and says how much.
    pub fn write(&mut self, plaintext: &[IoSlice], socket: &mut impl Write) -> io::Result<usize> {
        self.flush(socket)?;
        self.0.writer().write_vectored(plaintext)
    }

    pub fn flush(&mut self, socket: &mut impl Write) -> io::Result<()> {
        while self.0.wants_write() {
            self.0.write_tls(socket)?;
        }
        Ok(())
    }

    /// Whether [`Self::flush`] has something to send. Decrypting can cause that too.
    pub fn has_unsent(&self) -> bool {
        self.0.wants_write()
    }

    pub fn is_handshaking(&self) -> bool {
        self.0.is_handshaking()
    }

    /// Queues the notice that nothing more will be sent. A second call does nothing.
    pub fn close(&mut self) {
        self.0.send_close_notify();
    }
}
