use super::*;
use crate::design::{Strided, Weights};
use crate::error::Error;
use crate::matrix::as_column;
use crate::testing::Random;

#[derive(Clone)]
struct Case {
    a: Matrix<f64>,
    b: Matrix<f64>,
    weights: Vec<f64>,
    quantile: f64,
    l1: Vec<f64>,
}

impl Case {
    fn new(a: Matrix<f64>, b: Matrix<f64>) -> Self {
        Self { weights: vec![1.0; a.nrows()], quantile: 0.5, l1: vec![0.0; a.ncols()], a, b }
    }

    fn fit(&self) -> Result<Vertex> {
        let [a, b, w] = [self.a.all(), self.b.all(), as_column(&self.weights)].map(Strided::from);
        fit_quantile(&System::new(&a, &b, Some(Weights::new(&w)?)), self.quantile, &self.l1)
    }

    fn objective(&self, x: &[f64]) -> f64 {
        let residuals = &self.b - &self.a * as_column(x);
        let loss =
            |(r, w): (&f64, &f64)| 2.0 * w * (self.quantile * r).max((self.quantile - 1.0) * r);
        let penalty: f64 = self.l1.iter().zip(x).map(|(l1, x)| l1 * x.abs()).sum();
        penalty + residuals.iter().zip(&self.weights).map(loss).sum::<f64>()
    }

    /// Returns the least objective over all points that fit some rows and have zeros for the rest.
    fn brute_force(&self) -> f64 {
        let (m, n) = self.a.shape();
        let at_vertex = |chosen: u32| {
            let rows: Vec<_> = (0..m + n).filter(|i| chosen >> i & 1 == 1).collect();
            let entry = |i, j| if i < m { self.a[(i, j)] } else { f64::from(i - m == j) };
            let lu = Matrix::from_fn(n, n, |i, j| entry(rows[i], j)).lu();
            let b = Matrix::from_fn(n, 1, |i, _| if rows[i] < m { self.b[rows[i]] } else { 0.0 });
            // The entries are integers, so a determinant is zero or at least 1.
            (lu.determinant().abs() > 0.5).then(|| self.objective(lu.solve(&b).unwrap().as_slice()))
        };
        let choices = (0..1_u32 << (m + n)).filter(|chosen| chosen.count_ones() as usize == n);
        choices.filter_map(at_vertex).fold(f64::INFINITY, f64::min)
    }
}

fn integers(random: &mut Random, rows: usize, columns: usize, largest: f64) -> Matrix<f64> {
    random.matrix::<f64>(rows, columns).map(|entry| (entry * largest).round())
}

#[test]
fn small_problems_full_of_ties_reach_the_best_vertex_in_any_units() {
    let mut random = Random::new(1);
    for trial in 0..600 {
        let (m, n) = [(9, 3), (7, 4), (4, 4), (3, 7), (10, 1), (1, 3)][trial % 6];
        let mut case =
            Case::new(integers(&mut random, m, n, 1.5), integers(&mut random, m, 1, 2.0));
        case.quantile = [0.5, 0.25, 0.9, 0.5, 1e-6][trial % 5];
        if trial % 7 < 3 {
            case.weights =
                integers(&mut random, m, 1, 3.0).iter().map(|w| 10.0 * w.abs()).collect();
        }
        if trial % 11 < 7 {
            case.l1 = integers(&mut random, n, 1, 3.0).iter().map(|l1| l1.abs() / 2.0).collect();
        }
        let (best, x) = (case.brute_force(), case.fit().unwrap().x);
        assert!((case.objective(&x) - best).abs() <= 1e-12, "trial {trial}");
        assert!(x.iter().zip(&case.l1).all(|(&x, &l1)| l1 == 0.0 || x == 0.0 || x.abs() > 1e-6));

        for (j, unit) in (0..n).zip([1e150, 1e-150, 3.0]) {
            case.a.column_mut(j).scale_mut(unit);
            case.l1[j] *= unit;
        }
        assert!((case.objective(&case.fit().unwrap().x) - best).abs() <= 1e-12, "trial {trial}");
    }
}

#[test]
fn the_dual_variables_are_feasible_at_a_large_vertex() {
    let mut random = Random::new(2);
    let mut case = Case::new(random.matrix(9000, 12), random.matrix(9000, 1));
    case.quantile = 0.3;
    let residuals = &case.b - &case.a * as_column(&case.fit().unwrap().x);
    let basic: Vec<_> = (0..9000).filter(|&i| residuals[i].abs() < 1e-14).collect();
    assert_eq!(basic.len(), 12);
    let marginal_costs =
        residuals.map(|r| if r.abs() < 1e-14 { 0.0 } else { 0.3 - f64::from(r < 0.0) });
    let gradient = -case.a.transpose() * marginal_costs;
    let duals = case.a.select_rows(&basic).transpose().lu().solve(&gradient).unwrap();
    assert!(duals.iter().all(|dual| (-0.7..=0.3).contains(dual)));
}

#[test]
fn an_ill_conditioned_exact_fit_ignores_outliers() {
    let a = Matrix::from_fn(400, 5, |i, j| (1000.0 + (i % 100) as f64).powi(j as i32));
    let x = [7.0, -3.0, 0.5, 2.0, -1.0];
    let mut b = &a * as_column(&x);
    (0..400).step_by(13).for_each(|i| b[i] += 1e9);
    let fitted = Case::new(a, b).fit().unwrap().x;
    assert!(fitted.iter().zip(x).all(|(fitted, x)| (fitted - x).abs() < 1e-12), "{fitted:?}");
}

#[test]
fn a_wide_penalised_fit_recovers_a_sparse_signal_with_exact_zeros() {
    let a = integers(&mut Random::new(3), 40, 150, 9.0);
    let x: Vec<_> = (0..150).map(|j| if j % 40 == 7 { j as f64 } else { 0.0 }).collect();
    let case = Case { l1: vec![0.01; 150], ..Case::new(a.clone(), &a * as_column(&x)) };
    assert_eq!(case.fit().unwrap().x, x);
}

#[test]
fn empty_problems_are_solved_and_bad_input_refused() {
    let ones = |m, n| Case::new(Matrix::repeat(m, n, 1.0), Matrix::repeat(m, 1, 1.0));
    assert_eq!(ones(0, 2).fit().unwrap().x, [0.0; 2]);
    assert!(ones(3, 0).fit().unwrap().x.is_empty());
    assert_eq!(Case { weights: vec![0.0; 3], ..ones(3, 2) }.fit().unwrap().x, [0.0; 2]);

    let mut case = ones(3, 2);
    case.b[1] = f64::INFINITY;
    assert!(matches!(case.fit(), Err(Error::NotFinite { row: 1, column: 0, .. })));
    case.a[(2, 1)] = f64::NAN;
    assert!(matches!(case.fit(), Err(Error::NotFinite { row: 2, column: 1, .. })));
}
