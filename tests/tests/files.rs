//! MPI-IO across hosts, where the shared pointer lies beside the file and aggregators are spread.

use candor_tests::harness::Program;

const TWO_HOSTS: &[&str] = &["--mca", "launcher", "fork", "-H", "a:2,b:2"];

#[test]
fn the_shared_pointer_works_across_hosts_and_leaves_no_file() {
    Program::build("file_pointers.c").run(4, TWO_HOSTS, &[]).assert_passed(4);
}

#[test]
fn views_work_across_hosts() {
    Program::build("file_views.c").run(4, TWO_HOSTS, &[]).assert_passed(4);
}
