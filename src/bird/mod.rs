//! Bird's email API: what is sent, how it travels, and what each answer means.

pub mod wire;
