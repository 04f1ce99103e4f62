//! What an allocation is for.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Category {
    Parameter,
    Gradient,
    OptimizerState,
    Activation,
    Other,
}

impl Category {
    pub const ALL: [Self; 5] =
        [Self::Parameter, Self::Gradient, Self::OptimizerState, Self::Activation, Self::Other];

    /// The tensor tag of the memory that PyTorch keeps for cuBLAS, which belongs to no model.
    pub const WORKSPACE_TAG: &str = "cuBLAS workspace";

    /// As it stands in a label.
    pub fn name(self) -> &'static str {
        match self {
            Self::Parameter => "parameter",
            Self::Gradient => "gradient",
            Self::OptimizerState => "optimizer state",
            Self::Activation => "activation",
            Self::Other => "other",
        }
    }
}
