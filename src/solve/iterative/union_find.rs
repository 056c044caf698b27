//! The union-find forest that gives the connected components of a graph. Each vertex has a parent,
//! and the root of a tree is its least vertex.

/// Returns the root of a vertex's tree, and halves the path to it.
#[inline]
pub fn root_of(parents: &mut [u32], mut vertex: u32) -> u32 {
    while parents[vertex as usize] != vertex {
        parents[vertex as usize] = parents[parents[vertex as usize] as usize];
        vertex = parents[vertex as usize];
    }
    vertex
}

/// Joins the trees of two vertices, and returns whether they were apart.
#[inline]
pub fn join(parents: &mut [u32], first: u32, second: u32) -> bool {
    let first = root_of(parents, first);
    let second = root_of(parents, second);
    if first != second {
        parents[first.max(second) as usize] = first.min(second);
    }
    first != second
}
