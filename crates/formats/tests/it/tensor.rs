use std::borrow::Cow;

use chaski_formats::{GgufWriter, Metadata, ModelFiles, Tensor, WeightType};
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::support::{assert_fails, ramp, seeded};

/// What a view should hold, worked out eagerly.
#[derive(Clone)]
struct Matrix {
    columns: usize,
    values: Vec<f32>,
}

impl Matrix {
    fn pick(&self, rows: impl Iterator<Item = usize>) -> Self {
        let values =
            rows.flat_map(|row| &self.values[row * self.columns..][..self.columns]).copied().collect();
        Self { values, ..*self }
    }
}

#[derive(Clone, Debug)]
enum View {
    Slice(Index, Index),
    Select(Vec<Index>),
    ConcatWithItself,
    Transpose,
    Reshape(Index),
    Convert(WeightType),
}

fn views() -> impl Strategy<Value = View> {
    use WeightType::{BF16, F16, F32, Q4_0, Q8_0};
    prop_oneof![
        any::<(Index, Index)>().prop_map(|(a, b)| View::Slice(a, b)),
        prop::collection::vec(any::<Index>(), 1..40).prop_map(View::Select),
        Just(View::ConcatWithItself),
        Just(View::Transpose),
        any::<Index>().prop_map(View::Reshape),
        select(&[F32, F16, BF16, Q8_0, Q4_0][..]).prop_map(View::Convert),
    ]
}

fn rows_between(a: Index, b: Index, rows: usize) -> std::ops::Range<usize> {
    let (a, b) = (a.index(rows), b.index(rows));
    a.min(b)..a.max(b) + 1
}

/// Applies a view to both sides, unless the tensor's type or shape rules it out.
fn apply(view: &View, tensor: &Tensor, matrix: &Matrix) -> Option<(Tensor, Matrix)> {
    let (len, columns) = (matrix.values.len(), matrix.columns);
    let (rows, block) = (len / columns, tensor.weight_type().block_weights());
    let (lazy, eager) = match view {
        &View::Slice(a, b) => {
            (tensor.slice_rows(rows_between(a, b, rows)), matrix.pick(rows_between(a, b, rows)))
        }
        View::Select(picks) => {
            let picks = picks.iter().map(|pick| pick.index(rows));
            (tensor.select_rows(picks.clone().collect()), matrix.pick(picks))
        }
        View::ConcatWithItself => {
            let parts = [tensor.slice_rows(rows / 2..rows).unwrap(), tensor.clone()];
            (Tensor::concat_rows(&parts), matrix.pick((rows / 2..rows).chain(0..rows)))
        }
        View::Transpose if block == 1 => {
            let values = (0..len).map(|i| matrix.values[i % rows * columns + i / rows]).collect();
            (tensor.transposed(), Matrix { columns: rows, values })
        }
        View::Reshape(pick) => {
            let widths: Vec<usize> = (block..=len).step_by(block).filter(|width| len % width == 0).collect();
            let columns = *pick.get(&widths);
            (tensor.reshaped(&[len / columns, columns]), Matrix { columns, ..matrix.clone() })
        }
        &View::Convert(to) if to != tensor.weight_type() && columns % to.block_weights() == 0 => {
            let (mut bytes, mut eager) = (vec![0; to.bytes_for(len)], matrix.clone());
            to.encoder().unwrap()(&matrix.values, &mut bytes);
            to.decode(&bytes, &mut eager.values);
            (tensor.converted(to), eager)
        }
        _ => return None,
    };
    Some((lazy.unwrap(), eager))
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn any_stack_of_views_gives_the_eager_result_for_any_rows(
        rows in 1..70usize,
        columns in select(&[1, 7, 32, 33, 96][..]),
        stack in prop::collection::vec(views(), 1..6),
        (a, b) in any::<(Index, Index)>(),
    ) {
        let mut matrix = Matrix { columns, values: (0..rows * columns).map(|i| (i as f32).sin()).collect() };
        let mut tensor = Tensor::from_f32("t", &[rows, columns], &matrix.values);
        for view in &stack {
            (tensor, matrix) = apply(view, &tensor, &matrix).unwrap_or((tensor, matrix));
        }
        prop_assert_eq!(tensor.shape(), [matrix.values.len() / matrix.columns, matrix.columns]);
        prop_assert_eq!(&tensor.to_f32(), &matrix.values);

        let rows = rows_between(a, b, tensor.rows());
        tensor.release(rows.clone());
        let mut part = vec![0.0; rows.len() * matrix.columns];
        tensor.weight_type().decode(&tensor.row_bytes(rows.clone()), &mut part);
        prop_assert_eq!(part, matrix.pick(rows).values);
    }
}

#[test]
fn views_that_only_rearrange_whole_runs_borrow() {
    let cube = Tensor::from_f32("cube", &[2, 3, 4], &ramp(24));
    assert_eq!((cube.rows(), cube.columns(), cube.byte_len()), (6, 4, 96));
    let joined =
        Tensor::concat_rows(&[cube.renamed("first"), cube.select_rows(vec![4, 5, 0]).unwrap()]).unwrap();
    assert_eq!(joined.name(), "first");
    assert!(matches!(joined.row_bytes(1..6), Cow::Borrowed(_)));
    assert!(matches!(joined.row_bytes(6..8), Cow::Borrowed(_)));
    assert!(joined.row_bytes(3..3).is_empty());
}

#[test]
fn impossible_views_are_errors() {
    let tensor = Tensor::from_f32("w", &[2, 48], &ramp(96));
    let quantised = tensor.reshaped(&[3, 32]).unwrap().converted(WeightType::Q8_0).unwrap();
    assert_fails(tensor.reshaped(&[5, 5]), &["tensor w", "cannot become [5, 5]"]);
    assert_fails(tensor.reshaped(&[usize::MAX, 2, 0]), &["impossible shape"]);
    assert_fails(tensor.slice_rows(1..3), &["has 2 rows"]);
    assert_fails(tensor.select_rows(vec![usize::MAX]), &["has 2 rows"]);
    assert_fails(tensor.converted(WeightType::Q4_0), &["rows of 48 weights", "multiple of 32"]);
    assert_fails(tensor.reshaped(&[96]).unwrap().transposed(), &["cannot be transposed"]);
    assert_fails(quantised.transposed(), &["quantised as Q8_0"]);
    assert_fails(quantised.reshaped(&[6, 16]), &["multiple of 32"]);
    assert_fails(Tensor::concat_rows(&[tensor, quantised]), &["cannot be joined"]);
    assert_fails(Tensor::concat_rows(&[]), &["no parts"]);
    assert_fails(Tensor::from_bytes("w", &[4], WeightType::F16, vec![0; 7]), &["7 bytes", "takes 8"]);
}

#[test]
fn an_edit_sees_whole_rows_whatever_part_is_read() {
    let tensor = Tensor::from_f32("w", &[3, 4], &ramp(12)).converted(WeightType::F16).unwrap();
    let edited = tensor.edited(|index, row| row.rotate_left(index));
    let expected = [5, 6, 7, 4, 10, 11].map(|place| ramp(12)[place]);
    assert_eq!(edited.reshaped(&[6, 2]).unwrap().slice_rows(2..5).unwrap().to_f32(), expected);
}

/// The resident kilobytes of this process's mapping of the file at `path`.
#[cfg(target_os = "linux")]
fn resident_kb(path: &std::path::Path) -> usize {
    let maps = std::fs::read_to_string("/proc/self/smaps").unwrap();
    let entry = maps.split_once(path.canonicalize().unwrap().to_str().unwrap()).unwrap().1;
    entry.split_once("Rss:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

#[test]
fn released_rows_leave_memory_and_can_be_read_again_from_many_threads() {
    let folder = tempfile::tempdir().unwrap();
    let (path, values) = (folder.path().join("big.gguf"), ramp(1200 * 1200));
    let stored = Tensor::from_f32("w", &[1200, 1200], &values);
    GgufWriter::new(Metadata::new()).with_tensors([stored.clone()]).write(&path).unwrap();
    let mapped = ModelFiles::open(&path).unwrap().tensor("w").unwrap().unwrap();

    let views: [fn(&Tensor) -> Tensor; 4] = [
        Tensor::clone,
        |tensor| tensor.transposed().unwrap(),
        |tensor| tensor.converted(WeightType::F16).unwrap(),
        |tensor| tensor.select_rows((0..1200).map(|row| row ^ 5).collect()).unwrap(),
    ];
    for view in views {
        let (lazy, expected) = (&view(&mapped), &view(&stored));
        std::thread::scope(|scope| {
            for thread in 0..3 {
                scope.spawn(move || {
                    for first in (thread * 40..1200).step_by(120) {
                        assert!(lazy.row_bytes(first..first + 40) == expected.row_bytes(first..first + 40));
                        lazy.release(first..first + 40);
                    }
                });
            }
        });
        #[cfg(target_os = "linux")]
        assert_eq!(resident_kb(&path), 0);
    }
}
