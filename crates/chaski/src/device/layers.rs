//! Which layer each node of a program belongs to, and so which device.

use std::collections::BTreeSet;
use std::sync::Arc;

use chaski_program::{Cut, Node, Op, Pass, Program, Role};

/// The CPU's number among the devices. GPUs follow it.
pub(super) const CPU: usize = 0;

#[derive(Clone, Copy)]
struct Place {
    layer: usize,
    /// Whether it is part of that layer. The input, the output and a prediction head only go with one.
    is_inside: bool,
    stays_on_cpu: bool,
}

/// Something that a GPU cannot run. If it is inside a layer, all of that stays on the CPU.
struct Refusal {
    place: Place,
    cause: String,
}

/// A program's layers, an encoder's before a decoder's. Lists of devices have one for each.
pub(super) struct Layers<'a> {
    program: &'a Arc<Program>,
    count: usize,
    /// For each pass, and then each node.
    places: Vec<Vec<Place>>,
    refusals: Vec<Refusal>,
}

impl<'a> Layers<'a> {
    /// The first `cpu_experts` keep their experts on the CPU.
    pub fn of(program: &'a Arc<Program>, cpu_experts: usize) -> Self {
        let mut layers = Self { program, count: 0, places: Vec::new(), refusals: Vec::new() };
        program.passes.iter().for_each(|pass| layers.add(pass, cpu_experts));
        layers.count = layers.count.max(1);
        layers
    }

    fn add(&mut self, pass: &Pass, cpu_experts: usize) {
        // A layer's nodes share the start of their names, and its last is `l_out`.
        let ends = pass.nodes.iter().filter(|_| pass.role != Role::Head);
        let scopes: Vec<_> = ends.filter_map(|node| node.name.strip_suffix("l_out")).collect();
        let mut layer = if scopes.is_empty() { self.count.saturating_sub(1) } else { self.count };
        let place = |node: &Node| {
            let own = scopes.iter().position(|scope| node.name.starts_with(scope));
            layer = own.map_or(layer, |own| self.count + own);
            let stays_on_cpu = matches!(node.op, Op::Experts { .. }) && layer < cpu_experts;
            Place { layer, is_inside: own.is_some(), stays_on_cpu }
        };
        let mut places: Vec<_> = pass.nodes.iter().map(place).collect();
        for (index, node) in pass.nodes.iter().enumerate() {
            let place = places[index];
            if let (false, Err(cause)) = (place.stays_on_cpu, chaski_gpu::supports(self.program, node)) {
                self.refusals.push(Refusal { place, cause: format!("{}: {cause}", node.name) });
                places[index].stays_on_cpu = true;
                let same_layer =
                    |other: &&mut Place| place.is_inside && other.is_inside && other.layer == place.layer;
                places.iter_mut().filter(same_layer).for_each(|other| other.stays_on_cpu = true);
            }
        }
        self.places.push(places);
        self.count += scopes.len();
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// Each layer's device, if the last `offloaded` go to GPUs in these proportions.
    pub fn spread(&self, offloaded: usize, shares: &[f64]) -> Vec<usize> {
        let total: f64 = shares.iter().sum();
        let gpu = |layer: usize| {
            let (middle, mut end) = ((layer as f64 + 0.5) / offloaded as f64 * total, 0.0);
            let reaches = |share: &f64| {
                end += share;
                end > middle
            };
            shares.iter().position(reaches).map_or(CPU, |gpu| gpu + 1)
        };
        std::iter::repeat_n(CPU, self.count - offloaded).chain((0..offloaded).map(gpu)).collect()
    }

    /// How many layers really run on GPUs, and why parts that were meant to do not.
    pub fn outcome(&self, devices: &[usize]) -> (usize, Vec<String>) {
        let refusals = self.refusals.iter().filter(|refusal| devices[refusal.place.layer] != CPU);
        let refused = refusals.clone().filter(|refusal| refusal.place.is_inside).count();
        let meant = devices.iter().filter(|&&device| device != CPU).count();
        (meant - refused, refusals.map(|refusal| refusal.cause.clone()).collect())
    }

    /// The devices that get any node, in order, and the program cut among them if they are several.
    pub fn cut(&self, devices: &[usize]) -> (Vec<usize>, Option<Cut>) {
        let device = |place: &Place| if place.stays_on_cpu { CPU } else { devices[place.layer] };
        let used = Vec::from_iter(BTreeSet::from_iter(self.places.iter().flatten().map(device)));
        let cut = (used.len() > 1).then(|| {
            Cut::new(Arc::clone(self.program), used.len(), |pass, node| {
                let index = self.program.passes.iter().position(|known| known.role == pass.role);
                let wanted = device(&self.places[index.expect("a pass of the program")][node.0]);
                used.partition_point(|&device| device < wanted)
            })
        });
        (used, cut)
    }
}
