//! Reads the files that people give to `-f`.
