//! A NUMA resources operator.
