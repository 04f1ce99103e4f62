//! What a program says about an allocation, or about one that failed. Both only borrow.

use std::collections::BTreeMap;

use vramscope_shared::model::LabelKey;

#[derive(Clone, Copy, Debug)]
#[must_use = "give it to `Tracker::record`"]
pub struct Allocation<'a> {
    pub(super) device: &'a str,
    pub(super) address: u64,
    pub(super) size: u64,
    pub(super) kind: Option<&'a str>,
    pub(super) operation: Option<&'a str>,
    pub(super) stack: Option<bool>,
    shape: Option<&'a [usize]>,
    dtype: Option<&'a str>,
    tags: &'a [(&'a str, &'a str)],
}

impl<'a> Allocation<'a> {
    /// `device` is any name, such as `cuda:0`. `size` is in bytes.
    #[inline]
    pub fn new(device: &'a str, address: u64, size: u64) -> Self {
        let (kind, operation, stack, shape, dtype) = Default::default();
        Self { device, address, size, kind, operation, stack, shape, dtype, tags: &[] }
    }

    /// What the program is computing, such as `matmul`.
    #[inline]
    pub fn operation(self, operation: &'a str) -> Self {
        Self { operation: Some(operation), ..self }
    }

    /// The program's word for this sort of memory, such as `buffer` or `scratch`.
    #[inline]
    pub fn kind(self, kind: &'a str) -> Self {
        Self { kind: Some(kind), ..self }
    }

    pub fn shape(self, shape: &'a [usize]) -> Self {
        Self { shape: Some(shape), ..self }
    }

    pub fn dtype(self, dtype: &'a str) -> Self {
        Self { dtype: Some(dtype), ..self }
    }

    /// Keys and values. Of two values for one key, the later counts.
    pub fn tags(self, tags: &'a [(&'a str, &'a str)]) -> Self {
        Self { tags, ..self }
    }

    /// Whether to take a native stack, whatever the tracker's options say.
    pub fn stack(self, wanted: bool) -> Self {
        Self { stack: Some(wanted), ..self }
    }

    #[inline]
    pub(super) fn has_labels(&self) -> bool {
        self.shape.is_some() || self.dtype.is_some() || !self.tags.is_empty()
    }

    /// As a capture spells them.
    pub(super) fn labels(&self) -> impl Iterator<Item = (LabelKey, String)> {
        let lengths = |shape: &[usize]| shape.iter().map(usize::to_string).collect::<Vec<_>>();
        let tags: BTreeMap<&str, &str> = self.tags.iter().copied().collect();
        let labels = [
            (LabelKey::Shape, self.shape.map(|shape| lengths(shape).join(","))),
            (LabelKey::Dtype, self.dtype.map(str::to_owned)),
            (LabelKey::Attributes, serde_json::to_string(&tags).ok().filter(|_| !tags.is_empty())),
        ];
        labels.into_iter().filter_map(|(key, value)| Some((key, value?)))
    }
}

/// A request that could not be served.
#[derive(Clone, Copy, Debug)]
#[must_use = "give it to `Tracker::out_of_memory`"]
pub struct Failure<'a> {
    pub(super) device: &'a str,
    pub(super) size: u64,
    pub(super) operation: Option<&'a str>,
    pub(super) free_bytes: Option<u64>,
}

impl<'a> Failure<'a> {
    pub fn new(device: &'a str, size: u64) -> Self {
        Self { device, size, operation: None, free_bytes: None }
    }

    pub fn operation(self, operation: &'a str) -> Self {
        Self { operation: Some(operation), ..self }
    }

    /// What the driver says is free on the device.
    pub fn free_bytes(self, bytes: u64) -> Self {
        Self { free_bytes: Some(bytes), ..self }
    }
}
