//! The guest tests. They are one program because Cargo runs test programs one after another, and a
//! single lab leaves cores idle.

mod accidents;
mod applications;
mod bad_clients;
mod checker;
mod confinement;
mod faults;
mod install;
mod instruments;
mod lab;
mod monitor;
mod mthca_lifecycle;
mod pyverbs;
mod qemu_configs;
mod qib;
mod soft_roce;
mod subnet;
mod traffic;
