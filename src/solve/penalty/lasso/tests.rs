use super::*;
use crate::solve::Penalty;
use crate::testing::Random;

fn lasso(a: &Matrix<f64>, b: &Matrix<f64>) -> Lasso {
    let n = a.ncols();
    let mut block = a.clone().insert_column(n, 0.0);
    block.set_column(n, &b.column(0));
    Lasso::of_triangle(&Triangle::of_block(block.all_mut(), n).unwrap()).unwrap()
}

/// Checks the optimality conditions on the rows themselves.
fn assert_optimal(
    a: &Matrix<f64>,
    b: &Matrix<f64>,
    l1: &[f64],
    l2: &[f64],
    solutions: &LassoSolutions,
) {
    let residual = b - a * &solutions.x;
    let terms = b.norm() + (a.abs() * solutions.x.abs()).norm();
    for (j, &x) in solutions.x.iter().enumerate() {
        let descent = 2.0 * (a.column(j).dot(&residual) - l2[j] * x);
        let miss =
            if x == 0.0 { descent.abs() - l1[j] } else { (descent - l1[j].copysign(x)).abs() };
        assert!(miss <= 1e-13 * terms * a.column(j).norm(), "column {j} misses by {miss:e}");
    }
}

/// Returns an intercept, then columns that are repeated, zero, dependent, uncentred and in odd
/// units.
fn awkward(random: &mut Random, m: usize, n: usize) -> Matrix<f64> {
    let mut a = random.matrix::<f64>(m, n);
    a.column_mut(0).fill(1.0);
    a.set_column(2, &a.column(1).into_owned());
    a.column_mut(3).fill(0.0);
    a.set_column(5, &(a.column(1) + a.column(4)));
    a.column_mut(6).add_scalar_mut(1e6);
    a.column_mut(7).scale_mut(1e12);
    a.column_mut(8).scale_mut(1e-12);
    a.column_mut(9).fill(3.0);
    a
}

#[test]
fn warm_and_cold_starts_meet_the_optimality_conditions() {
    let mut random = Random::new(1);
    for (m, n) in [(1, 10), (5, 12), (12, 12), (60, 25), (20, 90)] {
        let (a, b) = (awkward(&mut random, m, n), random.matrix(m, 1));
        let mut warm = lasso(&a, &b);
        for (free, ridge) in [(1, 0.0), (0, 0.0), (6, 0.0), (1, 0.3), (1, 1e-9)] {
            for penalty in [1e300, 10.0, 1.0, 0.1, 1e-3, 1e-9, 1e-30, 0.0, 0.5] {
                let spread = |value| (0..n).map(|j| if j < free { 0.0 } else { value }).collect();
                let (l1, l2): (Vec<_>, Vec<_>) = (spread(penalty), spread(ridge));
                assert_optimal(&a, &b, &l1, &l2, &warm.solve(&l1, &l2).unwrap());
                assert_optimal(&a, &b, &l1, &l2, &lasso(&a, &b).solve(&l1, &l2).unwrap());
            }
        }
    }
}

#[test]
fn a_ridged_path_may_lose_most_of_its_columns_at_once() {
    let mut random = Random::new(3);
    for _ in 0..50 {
        let (a, b) = (random.matrix::<f64>(5, 60), random.matrix(5, 1));
        let mut warm = lasso(&a, &b);
        for penalty in [1e-14, 0.5] {
            let (l1, l2) = ([penalty; 60], [1e-8; 60]);
            assert_optimal(&a, &b, &l1, &l2, &warm.solve(&l1, &l2).unwrap());
        }
    }
}

#[test]
fn a_wide_elastic_net_takes_fewer_steps_than_it_keeps_columns() {
    let mut random = Random::new(2);
    let (mut a, b) = (random.matrix::<f64>(15, 900), random.matrix(15, 1));
    a.column_mut(0).fill(1.0);
    for penalty in [0.0, 1e-3] {
        let (mut l1, mut l2) = (vec![penalty; 900], vec![2.0; 900]);
        (l1[0], l2[0]) = (0.0, 0.0);
        let solutions = lasso(&a, &b).solve(&l1, &l2).unwrap();
        assert_optimal(&a, &b, &l1, &l2, &solutions);
        assert!(
            solutions.x.iter().filter(|&&x| x != 0.0).count() > 400
                && solutions.iterations[0] < 200
        );
    }
}

#[test]
fn near_equal_columns_give_one_answer_in_either_order() {
    let noise = |i: usize, k: usize| ((i * i * k + 3 * i) % 11) as f64 - 5.0;
    let a = Matrix::from_fn(12, 2, |i, j| noise(i, 2) + j as f64 * noise(i, 5) / 256.0);
    let b = a.columns(1, 1) * 3.0;
    for order in [[0, 1], [1, 0]] {
        let x = lasso(&a.select_columns(&order), &b).solve(&[24.0 / 1024.0; 2], &[]).unwrap().x;
        assert_eq!(x[order[0]], 0.0);
        assert!((x[order[1]] - 2.9999347).abs() < 1e-7);
    }
}

#[test]
fn stored_exponents_and_an_overwhelming_ridge_are_honoured() {
    // The columns are 2^-600 e₁ and 2^300 e₂, and the target is 2^100 (3, 5).
    let data = Matrix::from_row_slice(2, 3, &[1.0, 0.0, 3.0, 0.0, 1.0, 5.0]);
    let triangle = Triangle::new(data, vec![2.0]).with_exponents(vec![-600, 300, 100]);
    let l1 = [2.0.ldexp(-500), 2.0.ldexp(400)];
    let solutions = Lasso::of_triangle(&triangle).unwrap().solve(&l1, &[4.0, 0.0]).unwrap();
    assert_eq!(solutions.x.as_slice(), [0.5.ldexp(-500), 4.0.ldexp(-200)]);
    let residual = triangle.residual_norms(solutions.x.all()).unwrap()[0];
    assert!((residual.ldexp(-100).powi(2) - 12.0).abs() < 1e-14);
}

#[test]
fn empty_problems_are_solved_and_bad_penalties_refused() {
    let solve = |m, n, l1: &[f64]| lasso(&Matrix::zeros(m, n), &Matrix::zeros(m, 1)).solve(l1, &[]);
    assert_eq!(solve(0, 2, &[0.0, 1.0]).unwrap().x.as_slice(), [0.0; 2]);
    assert!(solve(3, 0, &[]).unwrap().x.is_empty());
    for l1 in [[1.0, -1.0], [f64::NAN, 1.0]] {
        assert!(matches!(Penalty::new("l1", l1.to_vec()), Err(Error::Invalid(_))));
    }
}
