//! Little-endian fields at fixed offsets. Callers check the length of what they read first.

pub(crate) trait Fields {
    fn array_at<const N: usize>(&self, offset: usize) -> [u8; N];
    fn set(&mut self, offset: usize, bytes: impl AsRef<[u8]>);

    fn u16_at(&self, offset: usize) -> u16 {
        u16::from_le_bytes(self.array_at(offset))
    }

    fn u32_at(&self, offset: usize) -> u32 {
        u32::from_le_bytes(self.array_at(offset))
    }

    fn u64_at(&self, offset: usize) -> u64 {
        u64::from_le_bytes(self.array_at(offset))
    }

    fn set_u16(&mut self, offset: usize, value: u16) {
        self.set(offset, value.to_le_bytes());
    }

    fn set_u32(&mut self, offset: usize, value: u32) {
        self.set(offset, value.to_le_bytes());
    }

    fn set_u64(&mut self, offset: usize, value: u64) {
        self.set(offset, value.to_le_bytes());
    }

    /// ASCII text, cut or padded with spaces.
    fn set_text(&mut self, offset: usize, width: usize, text: &str) {
        self.set(offset, format!("{text:width$.width$}"));
    }
}

impl Fields for [u8] {
    #[inline]
    fn array_at<const N: usize>(&self, offset: usize) -> [u8; N] {
        *self[offset..].first_chunk().expect("the length was checked")
    }

    #[inline]
    fn set(&mut self, offset: usize, bytes: impl AsRef<[u8]>) {
        let bytes = bytes.as_ref();
        self[offset..offset + bytes.len()].copy_from_slice(bytes);
    }
}
