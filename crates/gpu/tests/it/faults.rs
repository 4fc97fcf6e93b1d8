//! A device that is lost, or full, gives errors and never results.

use chaski_formats::WeightType;
use chaski_gpu::{Gpu, GpuError, GpuModel, GpuOptions};
use chaski_program::*;

use crate::ops::networks;
use crate::ops::support::*;
use crate::subject::{open, start};

const PAGE: BlockKind = BlockKind::Page(0);

#[test]
fn a_full_device_refuses_and_recovers_and_a_lost_one_fails_for_ever() {
    let Some(gpu) = open(GpuOptions { memory_limit: Some(1 << 20), ..GpuOptions::default() }) else { return };
    let large =
        program(512, |builder, input| networks::linear(builder, &mut Random(1), input, WeightType::F32, 600));
    let refusal = GpuModel::load(large, &gpu).err().unwrap();
    assert!(
        matches!(refusal, GpuError::Device(RunError::OutOfMemory(bytes)) if bytes >= 4 * 512 * 600),
        "{refusal}"
    );
    assert_eq!(gpu.allocated_bytes(), 0);

    let program = program(192, |builder, input| {
        let layer = networks::rotating_layer(builder, 1, 64, 64);
        networks::attention(builder, input, layer, 1, Attention { scale: 0.2, ..Default::default() })
    });
    let (inputs, mut backend) = (Random(2).numbers(1000 * 192, 1.0), start(&gpu, &program, KvType::F16));
    let mut sequence = Sequence::new(&mut backend, &program, 0, &inputs);
    let mut found = feed(&mut backend, &mut sequence, 2);
    let too_many = step(&mut backend, &mut [(&mut sequence, 998)], true, &mut NoHooks);
    assert!(matches!(too_many, Err(RunError::OutOfMemory(_))));
    found.extend(feed(&mut backend, &mut sequence, 1));
    let full = (16..100).map(|page| backend.allocate(PAGE, page)).find(Result::is_err);
    assert!(matches!(full, Some(Err(RunError::OutOfMemory(_)))));
    found.extend(feed(&mut backend, &mut sequence, 1));
    assert_near(&found, &reference(&program, &inputs[..4 * 192], true), 3e-3, "after the refusals");

    gpu.destroy();
    let is_lost = |error: Option<RunError>| matches!(error, Some(RunError::DeviceLost(cause)) if cause.contains(&gpu.info().name));
    let mut bytes = vec![0; backend.cell_bytes(PAGE)];
    for _ in 0..2 {
        assert!(is_lost(step(&mut backend, &mut [(&mut sequence, 1)], true, &mut NoHooks).err()));
        assert!(is_lost(backend.read(PAGE, 0, 0..1, &mut bytes).err()));
        assert!(is_lost(backend.write(PAGE, 0, 0..1, &bytes).err()));
        backend.copy(PAGE, (0, 0), (1, 0), 1);
        backend.shift_keys(0, 0, 0..1, 1);
        backend.free(PAGE, 2);
        backend.allocate(PAGE, 2).unwrap();
    }
    assert!(matches!(GpuModel::load(program, &gpu), Err(GpuError::Device(RunError::DeviceLost(_)))));
}

#[test]
fn memory_that_pages_gave_up_serves_states_and_the_other_pages_keep_their_bytes() {
    let Some(gpu) = open(GpuOptions { memory_limit: Some(2 << 20), ..GpuOptions::default() }) else { return };
    let program = program(192, |builder, input| {
        let layer = KvLayer { heads: 1, key_width: 64, value_width: 64, rope: None };
        let layers =
            [(); 4].map(|()| networks::attention(builder, input, layer.clone(), 1, Attention::default()));
        let narrowed = builder.columns(layers[3], 0..4);
        networks::delta_rule(builder, &mut Random(1), narrowed, 200, 256)
    });
    let mut backend = start(&gpu, &program, KvType::F16);
    let size = PAGE_CELLS * backend.cell_bytes(PAGE);
    let contents =
        |page: BlockId| (0..size).map(|index| (index % 251) as u8 ^ page as u8).collect::<Vec<_>>();
    let pages = (0..).take_while(|&page| {
        backend
            .allocate(PAGE, page)
            .and_then(|()| backend.write(PAGE, page, 0..PAGE_CELLS, &contents(page)))
            .is_ok()
    });
    let (kept, freed): (Vec<_>, Vec<_>) = pages.partition(|page| page % 8 == 7);
    assert!(kept.len() > 1 && backend.allocate(BlockKind::State, 0).is_err());

    freed.into_iter().for_each(|page| backend.free(PAGE, page));
    backend.allocate(BlockKind::State, 0).unwrap();
    backend.allocate(PAGE, 0).unwrap();
    backend.write(PAGE, 0, 0..PAGE_CELLS, &contents(0)).unwrap();
    for page in kept.into_iter().chain([0]) {
        let mut bytes = vec![0; size];
        backend.read(PAGE, page, 0..PAGE_CELLS, &mut bytes).unwrap();
        assert!(bytes == contents(page), "page {page}");
    }
}

#[test]
fn every_nan_is_still_one_in_the_cache() {
    let Some(variant) = Variant::preferred() else { return };
    let program = program(24, |builder, input| {
        let layer = KvLayer { heads: 1, key_width: 8, value_width: 8, rope: None };
        networks::attention(builder, input, layer, 1, Attention { scale: 1.0, ..Default::default() })
    });
    let nans = [0x7fff_ffff, 0xffff_ffff, 0x7fc0_0000, 0x7f80_0001].map(f32::from_bits);
    let inputs = [&[0.0; 16][..], &nans, &[-1e9, f32::INFINITY, 1.0003, -1.0007]].concat();
    // A lone token's result is its own value, as the cache holds it.
    let found = results(variant.start(&program), &program, &inputs, true);
    assert!(found[..4].iter().all(|x| x.is_nan()), "{found:?}");
    assert_near(&found[4..6], &[-65504.0, 65504.0], 1e-6, "the largest");
    assert_near(&found[6..], &[1.0, -1.0 - 1.0 / 1024.0], 1e-6, "the nearest");
}

#[test]
fn a_missing_adapter_and_a_node_past_the_kernels_limits_are_named() {
    let count = chaski_gpu::adapters().len();
    assert_eq!(
        Gpu::open(count, GpuOptions::default()).unwrap_err().to_string(),
        format!("there is no GPU {count}")
    );
    let program = program(3, |builder, input| networks::convolution(builder, &mut Random(1), input, 17));
    let cause = "it has 17 taps, and the kernels take up to 16";
    assert_eq!(chaski_gpu::supports(&program, &program.main().nodes[1]), Err(cause.into()));
    let Some(Variant(gpu)) = Variant::preferred() else { return };
    assert_eq!(
        GpuModel::load(program, gpu).err().unwrap().to_string(),
        format!("convolve cannot run on a GPU: {cause}")
    );
}
