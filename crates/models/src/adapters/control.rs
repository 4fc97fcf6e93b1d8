//! Control vectors: a direction to add to each of some layers' outputs.

use std::collections::BTreeMap;
use std::ops::RangeBounds;

use chaski_formats::ModelFiles;
use chaski_program::{Adapter, Program, Role, Value};

use super::{check_finite, fault, tensors};
use crate::{Error, Result};

/// The directions in llama.cpp's file, by layer. It has none for layer 0.
pub fn read_directions(files: &ModelFiles) -> Result<BTreeMap<usize, Vec<f32>>> {
    let mut directions = BTreeMap::new();
    for tensor in tensors(files)? {
        let name = tensor.name();
        let layer = name.strip_prefix("direction.").and_then(|layer| layer.parse().ok());
        let stranger =
            || fault(files, format!("is not a control vector: {name} is not direction.N, with N from 1"));
        let layer = layer.filter(|&layer| layer > 0).ok_or_else(stranger)?;
        if directions.insert(layer, tensor.to_f32()).is_some() {
            return Err(Error::tensor(name, "is given twice"));
        }
    }
    Ok(directions)
}

/// Adds the directions of these `layers` to their outputs.
pub fn control_vector(
    program: &Program,
    directions: &BTreeMap<usize, Vec<f32>>,
    layers: impl RangeBounds<usize>,
) -> Result<Adapter> {
    let nodes = program.main().nodes.iter().enumerate();
    let outputs: Vec<_> = nodes.filter(|(_, node)| node.name.ends_with(".l_out")).collect();
    let (mut adapter, mut steers) = (Adapter::default(), false);
    // Tools that count from 1 write one for after the last layer too, which llama.cpp leaves out.
    for (&layer, direction) in directions.iter().filter(|&(&layer, _)| layer != outputs.len()) {
        let name = format!("direction.{layer}");
        let past = || Error::tensor(&name, format!("is past the model's {} layers", outputs.len()));
        let &(index, node) = outputs.get(layer).ok_or_else(past)?;
        let (found, width) = (direction.len(), node.shape.width);
        if found != width {
            return Err(Error::tensor(
                &name,
                format!("has the shape [{found}], but the model's layers give [{width}]"),
            ));
        }
        check_finite(&name, direction)?;
        if layers.contains(&layer) {
            adapter.change_mut(Role::Main, Value(index)).offset = Some(direction[..].into());
            steers = true;
        }
    }
    let problem = "has no direction for any of the chosen layers".into();
    steers.then_some(adapter).ok_or(Error::Setting { name: "the control vector".into(), problem })
}
