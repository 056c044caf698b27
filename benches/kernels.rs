//! The kernels on one thread, each beside plain nalgebra doing the same job.

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use orthofit::design::{Strided, System};
use orthofit::double::Double;
use orthofit::factor::reduce::{Reduction, reduce};
use orthofit::factor::svd::singular_values;
use orthofit::kernel::{Tile, add_inner, subtract_extended, subtract_product};
use orthofit::matrix::{Columns, ColumnsMut, Matrix};
use orthofit::parallel::set_num_threads;
use orthofit::random::Generator;

fn random(rows: usize, columns: usize) -> Matrix<f64> {
    let mut generator = Generator::new(0);
    Matrix::from_fn(rows, columns, |_, _| generator.signed())
}

/// Throughput is in rows.
fn triangle(criterion: &mut Criterion) {
    set_num_threads(1);
    let mut group = criterion.benchmark_group("triangle");
    for (rows, columns) in [(100_000, 20), (10_000, 100)] {
        let (a, name) = (random(rows, columns), format!("{rows}x{columns}"));
        let by_rows = a.transpose();
        let (source, none) =
            (Strided::from(by_rows.all()).transposed(), Strided::constant(&0.0, rows, 0));
        let system = System::<f64>::new(&source, &none, None);
        group.throughput(Throughput::Elements(rows as u64));
        for (label, route) in [("gram", Reduction::Gram), ("householder", Reduction::Householder)] {
            group.bench_function(BenchmarkId::new(label, &name), |bench| {
                bench.iter(|| reduce(&system, route).unwrap())
            });
        }
        group.bench_function(BenchmarkId::new("nalgebra", &name), |bench| {
            bench.iter(|| a.clone().qr().r())
        });
    }
}

fn spectrum(criterion: &mut Criterion) {
    set_num_threads(1);
    let mut group = criterion.benchmark_group("singular values");
    for order in [5, 20, 100, 500] {
        let r = random(order, order).qr().r();
        group.bench_function(BenchmarkId::new("orthofit", order), |bench| {
            bench.iter(|| singular_values(r.all()).unwrap())
        });
        group.bench_function(BenchmarkId::new("nalgebra", order), |bench| {
            bench.iter(|| r.singular_values())
        });
    }
}

/// Products on one tile. Throughput is in multiply-adds.
fn products(criterion: &mut Criterion) {
    let (rows, columns) = (256, 48);
    let (a, w) = (random(rows, columns), random(columns, columns));
    let (tile, mut tall) = (Tile::copy_of(a.all()).unwrap(), Tile::copy_of(a.all()).unwrap());
    let (mut square, mut copy) = (w.clone(), a.clone());
    let mut group = criterion.benchmark_group("products");
    group.throughput(Throughput::Elements((rows * columns * columns) as u64));
    group.bench_function("inner/orthofit", |bench| {
        bench.iter(|| add_inner(square.all_mut(), tile.view(), tile.view()))
    });
    group.bench_function("inner/nalgebra", |bench| bench.iter(|| square.gemm_tr(1.0, &a, &a, 1.0)));
    group.bench_function("update/orthofit", |bench| {
        bench.iter(|| subtract_product(tall.view_mut(), tile.view(), w.all()))
    });
    group.bench_function("update/nalgebra", |bench| bench.iter(|| copy.gemm(-1.0, &a, &w, 1.0)));

    let x: Vec<Double> = w.col(0).iter().map(|&entry| entry.into()).collect();
    group.throughput(Throughput::Elements((rows * columns) as u64));
    group.bench_function("residual/orthofit in double-double", |bench| {
        bench.iter(|| subtract_extended(tall.view_mut().columns_mut(0, 2), tile.view(), &x))
    });
    group.bench_function("residual/nalgebra in double", |bench| {
        bench.iter(|| copy.column_mut(0).gemv(-1.0, &a, &w.column(0), 1.0))
    });
}

criterion_group! {
    name = kernels;
    config = Criterion::default().sample_size(20).measurement_time(std::time::Duration::from_secs(2));
    targets = triangle, spectrum, products
}
criterion_main!(kernels);
