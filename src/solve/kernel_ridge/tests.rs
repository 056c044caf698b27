use super::*;
use crate::kernel::on_every_level;
use crate::testing::Random;

fn view(matrix: &Matrix<f64>) -> Strided<'_> {
    matrix.all().into()
}

/// Returns the kernel of each row of `a` with each row of `b`, straight from its definition.
fn by_definition(kernel: Kernel, a: &Matrix<f64>, b: &Matrix<f64>) -> Matrix<f64> {
    Matrix::from_fn(a.nrows(), b.nrows(), |i, j| {
        let (x, y) = (a.row(i), b.row(j));
        match kernel {
            Kernel::Linear => x.dot(&y),
            Kernel::Polynomial { gamma, degree, coef0 } => (gamma * x.dot(&y) + coef0).powf(degree),
            Kernel::Rbf { gamma } => (-gamma * (x - y).norm_squared()).exp(),
            Kernel::Laplacian { gamma } => (-gamma * (x - y).abs().sum()).exp(),
            Kernel::Sigmoid { gamma, coef0 } => (gamma * x.dot(&y) + coef0).tanh(),
            Kernel::Cosine => x.dot(&y) / (x.norm() * y.norm()),
            Kernel::Precomputed => x[j],
        }
    })
}

#[test]
fn every_kernel_solves_its_weighted_equations_and_predicts() {
    on_every_level(|| {
        let mut random = Random::new(1);
        let x = random.matrix(75, 5);
        let new = random.matrix(70, 5);
        let y = random.matrix(75, 3);
        let weights: Vec<_> = (0..75).map(|i| f64::from(i % 4)).collect();
        let alpha = [0.5, 2.0, 0.5];
        let rbf = Kernel::Rbf { gamma: 0.7 };
        let far =
            |points: &Matrix<f64>| points.map_with_location(|i, _, x| x + 1e9 * (i % 2) as f64);
        for (kernel, x, new) in [
            (Kernel::Linear, &x, &new),
            (Kernel::Polynomial { gamma: 0.3, degree: 3.0, coef0: 1.0 }, &x, &new),
            (Kernel::Polynomial { gamma: 0.1, degree: 1.5, coef0: 1.0 }, &x, &new),
            (rbf, &far(&x), &far(&new)),
            (Kernel::Laplacian { gamma: 0.4 }, &x, &new),
            (Kernel::Sigmoid { gamma: 2.0, coef0: -1.0 }, &x, &new),
            (Kernel::Cosine, &x, &new),
            (Kernel::Precomputed, &by_definition(rbf, &x, &x), &by_definition(rbf, &new, &x)),
        ] {
            let dual = fit(kernel, view(x), view(&y), Some(&weights), &alpha).unwrap();
            let misfit = &y - by_definition(kernel, x, x) * &dual;
            let balance =
                misfit.map_with_location(|i, j, r| weights[i] * r - alpha[j] * dual[(i, j)]);
            assert!(balance.norm() < 1e-13 * dual.norm(), "{kernel:?}");
            let predictions = predict(kernel, view(x), view(&dual), view(new)).unwrap();
            let expected = by_definition(kernel, new, x) * &dual;
            assert!((predictions - expected).norm() < 1e-13 * dual.norm(), "{kernel:?}");
        }
    });
}

#[test]
fn a_singular_kernel_gets_the_minimum_norm_solution() {
    let x = Matrix::from_vec(2, 1, vec![0.1, 0.3]);
    let y = Matrix::from_vec(2, 1, vec![1.0, 1.0]);
    let dual = fit(Kernel::Linear, view(&x), view(&y), None, &[0.0]).unwrap();
    assert!((dual - Matrix::from_vec(2, 1, vec![4.0, 12.0])).norm() < 1e-12);
}

#[test]
fn empty_problems_are_solved_and_bad_input_refused() {
    let rbf = Kernel::Rbf { gamma: 1.0 };
    let ones = |m, n| Strided::constant(&1.0, m, n);
    assert!(fit(rbf, ones(0, 2), ones(0, 1), None, &[1.0]).unwrap().is_empty());
    assert_eq!(fit(rbf, ones(1, 0), ones(1, 1), None, &[3.0]).unwrap()[0], 0.25);
    let root = Kernel::Polynomial { gamma: -1.0, degree: 0.5, coef0: 0.0 };
    for refused in [
        fit(rbf, ones(3, 2), ones(2, 1), None, &[1.0]),
        fit(rbf, ones(3, 2), ones(3, 1), None, &[-1.0]),
        fit(rbf, ones(3, 2), ones(3, 3), None, &[1.0, 1.0]),
        fit(rbf, ones(2, 2), ones(2, 1), Some(&[1.0, -1.0]), &[1.0]),
        fit(Kernel::Precomputed, ones(3, 2), ones(3, 1), None, &[1.0]),
        fit(root, ones(3, 2), ones(3, 1), None, &[1.0]),
        predict(rbf, ones(3, 2), ones(3, 1), ones(4, 3)),
    ] {
        assert!(matches!(refused, Err(Error::Invalid(_))));
    }
    let spoilt = predict(rbf, ones(3, 2), ones(3, 1), Strided::constant(&f64::NAN, 1, 2));
    assert!(matches!(spoilt, Err(Error::NotFinite { input: "x", row: 0, column: 0 })));
}
