fn main() {
    candor_generate::build_library(candor_generate::Abi::Mpich);
}
