//! The table of trees.
