//! Why a pod cannot be injected.

use super::{
    annotations::{AnnotationError, INJECT_LABEL, NotSwitch},
    hazards::{Conflict, MeshObstacle},
    json::ShapeError,
    namespace::NamespaceError,
    probes::ProbeError,
    receipt::ReceiptError,
};
use crate::core::model::MeshMode;

/// Why a pod cannot be given a sidecar, or have it taken out. The webhook refuses such a pod.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InjectError {
    #[error("the pod has no spec.containers")]
    NoContainers,
    #[error("label {INJECT_LABEL}: {0}")]
    InjectLabel(NotSwitch),
    #[error("annotation {INJECT_LABEL}: {0}")]
    InjectAnnotation(NotSwitch),
    #[error("mutual TLS cannot be {mode}, since {obstacle}")]
    MeshImpossible {
        mode: MeshMode,
        obstacle: MeshObstacle,
    },
    #[error("mutual TLS cannot be {0}, since the controller has no --mesh-secret")]
    NoMeshSecret(MeshMode),
    #[error(transparent)]
    Shape(#[from] ShapeError),
    #[error(transparent)]
    Annotation(#[from] AnnotationError),
    #[error(transparent)]
    Namespace(#[from] NamespaceError),
    #[error(transparent)]
    Conflict(#[from] Conflict),
    #[error(transparent)]
    Probe(#[from] ProbeError),
    #[error(transparent)]
    Receipt(#[from] ReceiptError),
}
