//! Which allocations are a model's. The recorder and the analysis must agree on it.

use super::{Block, Category, LabelKey, Labels, Tables};

/// Whether the module `path` is `model` or lies below it.
pub fn is_within(path: &str, model: &str) -> bool {
    path.strip_prefix(model).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

impl Tables {
    /// Whether one of the model's modules owns an allocation, or else made it for itself.
    pub fn is_of_model(&self, block: &Block, labels: Labels, model: &str) -> bool {
        self.is_from_model(block, labels, model) && !self.is_workspace(labels)
    }

    /// The same, with the workspaces that cuBLAS happened to allocate while the model ran.
    pub fn is_from_model(&self, block: &Block, labels: Labels, model: &str) -> bool {
        let path = labels.get(LabelKey::Module).or_else(|| self.origins[block.origin?].module);
        path.is_some_and(|path| is_within(&self.strings[path], model))
    }

    pub fn is_workspace(&self, labels: Labels) -> bool {
        let tag = labels.get(LabelKey::TensorTag);
        tag.is_some_and(|tag| *self.strings[tag] == *Category::WORKSPACE_TAG)
    }
}

#[cfg(test)]
mod tests {
    use super::is_within;

    #[test]
    fn a_longer_name_is_another_model() {
        assert!(is_within("text_encoder", "text_encoder"));
        assert!(is_within("text_encoder.layers.0", "text_encoder"));
        assert!(!is_within("text_encoder_2.layers.0", "text_encoder"));
    }
}
