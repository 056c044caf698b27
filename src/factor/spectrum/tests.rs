use super::*;
use crate::factor::svd::singular_values;
use crate::kernel::on_every_level;
use crate::matrix::Matrix;
use crate::parallel::serially;
use crate::scalar::{Complex64, EPS};
use crate::testing::Random;

/// Returns named `m × n` matrices that are hard in different ways, with entries of at most about 1.
fn hard_matrices<T: Scalar>(
    random: &mut Random,
    m: usize,
    n: usize,
) -> Vec<(&'static str, Matrix<T>)> {
    let dense = random.matrix::<T>(m, n);
    let k = m.min(n);
    let from = |entry: &dyn Fn(usize, usize) -> T| Matrix::from_fn(m, n, entry);
    let one_if = |test: bool| if test { T::ONE } else { T::ZERO };
    let graded = |i: usize, count: usize| 1e-200_f64.powf(i as f64 / count as f64);
    let mut spectrum = |value: &dyn Fn(usize) -> f64| {
        random.with_spectrum::<T>(m, n, &(0..k).map(value).collect::<Vec<_>>())
    };
    vec![
        ("dense", dense.clone()),
        ("triangular", from(&|i, j| dense[(i, j)] * one_if(i <= j))),
        ("constant", from(&|_, _| T::ONE)),
        ("constant triangle", from(&|i, j| one_if(i <= j))),
        ("shift", from(&|i, j| one_if(i + 1 == j))),
        ("differences", from(&|i, j| one_if(i == j) - one_if(i + 1 == j))),
        ("sparse", from(&|i, j| one_if(dense[(i, j)].real().abs() * (k as f64) < 1.5))),
        ("falling columns", from(&|i, j| dense[(i, j)].scale(graded(j, n)))),
        ("rising columns", from(&|i, j| dense[(i, j)].scale(graded(n - 1 - j, n)))),
        ("falling rows", from(&|i, j| dense[(i, j)].scale(graded(i, m)))),
        ("orthogonal", spectrum(&|_| 1.0)),
        ("clusters", spectrum(&|i| 1.0 / (1 + i % 3) as f64 + 1e-13 * i as f64)),
        ("deficient", spectrum(&|i| if 2 * i < k { 1.0 / (1 + i) as f64 } else { 0.0 })),
        ("geometric", spectrum(&|i| 1e-18_f64.powf(i as f64 / k as f64))),
    ]
}

fn agrees_with_nalgebra<T: Scalar>() {
    let mut random = Random::new(8);
    let squares = (1..=10).chain([16, 17, 18, 33, 50]).map(|n| (n, n));
    for (m, n) in squares.chain([(1, 5), (5, 1), (3, 4), (9, 2), (4, 30), (45, 35), (20, 27)]) {
        for (name, a) in hard_matrices::<T>(&mut random, m, n) {
            // nalgebra does not guard its squares against underflow.
            let expected = a.map(|v| if v.norm1() < 1e-30 { T::ZERO } else { v }).singular_values();
            let tolerance = 4.0 * (4 + m.max(n)) as f64 * EPS * expected[0];
            on_every_level(|| {
                for computed in [singular_values(a.all()), values_by(two_stages, a.all(), 1.0)] {
                    let computed = computed.unwrap();
                    assert_eq!(computed.len(), expected.len());
                    for (computed, expected) in computed.iter().zip(&expected) {
                        let error = (computed - expected).abs();
                        assert!(error <= tolerance, "{name}, {m} x {n}: {computed} for {expected}");
                    }
                }
            });
        }
    }
}

#[test]
fn both_reductions_agree_with_nalgebra() {
    agrees_with_nalgebra::<f64>();
    agrees_with_nalgebra::<Complex64>();
}

#[test]
fn empty_matrices_have_no_values() {
    for (m, n) in [(0, 0), (0, 3), (3, 0)] {
        assert!(singular_values(Matrix::<f64>::zeros(m, n).all()).unwrap().is_empty());
    }
}

#[test]
fn diagonal_matrices_come_out_exactly() {
    for n in [1, 3, 7, 40] {
        let entry = |i: usize| [0.0, -0.3, 1e-200, 0.7][i % 4] * (1 + i) as f64;
        let a = Matrix::from_fn(n, n, |i, j| if i == j { entry(i) } else { 0.0 });
        let mut expected: Vec<_> = (0..n).map(|i| entry(i).abs()).collect();
        expected.sort_by(|a, b| b.total_cmp(a));
        assert_eq!(singular_values(a.all()).unwrap(), expected);
        assert_eq!(values_by(two_stages, a.all(), 1.0).unwrap(), expected);
    }
}

/// The singular values of a triangle multiply to the magnitude of its determinant, which the
/// smallest affect as much as any.
#[test]
fn small_values_of_graded_triangles_keep_their_digits() {
    let mut random = Random::new(9);
    for n in [2, 3, 6, 15, 40, 150] {
        let mut a = random.matrix::<f64>(2 * n, n).qr().r();
        crate::kernel::scale_columns(a.all_mut(), |j| 1e-135_f64.powf(j as f64 / n as f64));
        for reduce in [one_stage, two_stages] {
            let computed = values_by(reduce, a.all(), 1.0).unwrap();
            let ratio: f64 = (0..n).map(|i| computed[i] / a[(i, i)].abs()).product();
            assert!((ratio - 1.0).abs() < 20.0 * n as f64 * EPS, "order {n}: {ratio}");
        }
    }
}

#[test]
fn dqds_and_the_search_agree_on_the_small_values_of_wild_bidiagonals() {
    let mut random = Random::new(10);
    for trial in 0..600 {
        let n = 2 + trial % 11;
        let decades = [0.0, 1e-9, 1.0, 8.0][trial % 4];
        let draws = random.matrix::<f64>(2, n).map(|draw| 10_f64.powf(-decades * (draw + 1.0)));
        // Powers of two make pivots that are exactly zero.
        let draws =
            draws.map(|draw| if trial % 3 == 0 { draw.log2().round().exp2() } else { draw });
        let mut squares: Vec<_> = (0..n).map(|i| [draws[(0, i)], draws[(1, i)]]).collect();
        squares[n - 1][1] = 0.0;
        if trial % 7 == 0 {
            squares[trial % n][0] = 0.0;
        }
        let mut searched = vec![0.0; n];
        let mut swept = vec![0.0; n];
        search::eigenvalues(&squares, &mut searched).unwrap();
        dqds::eigenvalues(&mut squares, &mut swept).unwrap();
        swept.sort_by(f64::total_cmp);
        for (a, b) in searched.iter().zip(swept) {
            assert!((a - b).abs() <= 4.0 * n as f64 * EPS * b, "trial {trial}: {a} and {b}");
        }
    }
}

/// A bidiagonal of ones has the values `2 cos(k π / (2n + 1))`.
#[test]
fn a_long_bidiagonal_has_its_known_values() {
    let n = 700;
    let mut computed = vec![1.0; n];
    let mut above = vec![1.0; n];
    above[n - 1] = 0.0;
    bidiagonal::solve(&mut computed, &above).unwrap();
    for (k, computed) in computed.iter().rev().enumerate() {
        let angle = std::f64::consts::FRAC_PI_2 * (2 * k + 1) as f64 / (2 * n + 1) as f64;
        assert!((computed / (2.0 * angle.sin()) - 1.0).abs() < n as f64 * EPS);
    }
}

#[test]
fn threads_do_not_change_the_bits() {
    let a = Random::new(11).matrix::<f64>(520, 510);
    let run = || values_by(two_stages, a.all(), 1.0).unwrap();
    assert_eq!(run(), serially(run));
}
