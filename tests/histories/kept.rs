//! Histories that the operator has failed in the past.

use coppice_sandbox::Failure;

use crate::site::simulation;

#[test]
fn two_turns_see_a_pool_that_starts_to_reboot_during_their_dry_runs() -> Result<(), Failure> {
    simulation().replay(include_str!("kept/race.json"))
}

#[test]
fn machine_configs_that_were_edited_in_place_are_restored_within_the_budget() -> Result<(), Failure> {
    simulation().replay(include_str!("kept/edit-in-place.json"))
}

#[test]
fn an_edit_in_place_counts_while_the_policy_is_being_removed() -> Result<(), Failure> {
    simulation().replay(include_str!("kept/edit-in-place-during-a-removal.json"))
}

#[test]
fn a_deleted_record_and_an_older_crd_let_no_write_go_unapproved() -> Result<(), Failure> {
    simulation().replay(include_str!("kept/deleted-record.json"))
}

#[test]
fn an_edit_in_place_counts_after_a_restart_from_stale_lists() -> Result<(), Failure> {
    simulation().replay(include_str!("kept/edit-in-place-during-a-restart.json"))
}

#[test]
fn a_deletion_that_a_finalizer_holds_keeps_its_slot() -> Result<(), Failure> {
    simulation().replay(include_str!("kept/finalizer.json"))
}

#[test]
fn an_older_crd_that_drops_empty_rules_gives_no_machine_config_an_owner() -> Result<(), Failure> {
    simulation().replay(include_str!("kept/empty-rules.json"))
}

#[test]
fn no_exporter_starts_under_a_policy_whose_unit_is_disabled() -> Result<(), Failure> {
    simulation().replay(include_str!("kept/damaged-policy.json"))
}

#[test]
fn a_pool_whose_status_lags_its_upgraded_nodes_gets_no_policy() -> Result<(), Failure> {
    simulation().replay(include_str!("kept/just-upgraded.json"))
}

#[test]
fn exporters_wait_for_an_inheriting_pool_that_they_could_not_leave_out() -> Result<(), Failure> {
    simulation().replay(include_str!("kept/unread-nodes.json"))
}

#[test]
fn workers_policy_goes_first_when_its_status_lags_an_upgrade() -> Result<(), Failure> {
    simulation().replay(include_str!("kept/upgraded-together.json"))
}

#[test]
fn a_degraded_pool_lets_no_healthy_one_pass_the_budget() -> Result<(), Failure> {
    simulation().replay(include_str!("kept/degraded-inheritor.json"))
}

#[test]
fn no_exporter_stands_in_on_nodes_that_need_the_policy() -> Result<(), Failure> {
    simulation().replay(include_str!("kept/stand-in-on-old-nodes.json"))
}

#[test]
fn two_pools_of_a_group_wait_for_their_restart_without_a_request() -> Result<(), Failure> {
    simulation().replay(include_str!("kept/two-pools-wait-to-restart.json"))
}

#[test]
fn a_machine_config_that_is_deleted_just_before_a_write_counts() -> Result<(), Failure> {
    simulation().replay(include_str!("kept/deleted-before-a-write.json"))
}

#[test]
fn no_exporter_moves_on_a_target_that_has_yet_to_be_seen() -> Result<(), Failure> {
    simulation().replay(include_str!("kept/target-not-yet-seen.json"))
}

#[test]
fn no_exporter_returns_to_a_policy_that_an_interrupted_rollout_has_removed() -> Result<(), Failure> {
    simulation().replay(include_str!("kept/taken-back-in-mid-rollout.json"))
}

#[test]
fn no_exporter_returns_to_a_policy_that_the_last_node_has_just_lost() -> Result<(), Failure> {
    simulation().replay(include_str!("kept/taken-back-after-one-node.json"))
}

#[test]
fn an_inheriting_pool_waits_for_the_finalizer_on_the_workers_machine_config() -> Result<(), Failure> {
    simulation().replay(include_str!("kept/finalizer-on-workers-config.json"))
}

#[test]
fn a_machine_config_that_a_finalizer_holds_counts_as_gone() -> Result<(), Failure> {
    simulation().replay(include_str!("kept/finalizer-and-a-budget-of-two.json"))
}

#[test]
fn exporters_keep_a_deleted_policy_that_their_release_needs() -> Result<(), Failure> {
    simulation().replay(include_str!("kept/deleted-on-an-old-release.json"))
}

#[test]
fn no_pool_is_paused_for_rules_that_are_gone() -> Result<(), Failure> {
    simulation().replay(include_str!("kept/governed-for-a-moment.json"))
}

#[test]
fn stale_nodes_do_not_prove_a_policy_that_has_come_back() -> Result<(), Failure> {
    simulation().replay(include_str!("kept/stale-nodes-and-a-policy-that-returns.json"))
}

#[test]
fn a_pool_that_is_about_to_be_released_with_a_change_is_not_available() -> Result<(), Failure> {
    simulation().replay(include_str!("kept/held-without-rules.json"))
}

#[test]
fn no_pool_is_paused_that_has_just_left_its_group() -> Result<(), Failure> {
    simulation().replay(include_str!("kept/left-its-group.json"))
}

#[test]
fn an_undo_starts_no_reboot_while_others_have_passed_the_budget() -> Result<(), Failure> {
    simulation().replay(include_str!("kept/undo-beside-others-reboots.json"))
}

#[test]
fn two_undos_wait_for_a_pool_that_someone_else_reboots() -> Result<(), Failure> {
    simulation().replay(include_str!("kept/two-undos-beside-a-reboot.json"))
}

#[test]
fn a_restoration_counts_although_its_group_has_changed() -> Result<(), Failure> {
    simulation().replay(include_str!("kept/replanned-in-a-fight.json"))
}

#[test]
fn an_emergency_approval_outlasts_the_window_that_it_was_for() -> Result<(), Failure> {
    simulation().replay(include_str!("kept/hurried-without-a-window.json"))
}

#[test]
fn the_resource_is_read_again_after_a_slow_dry_run() -> Result<(), Failure> {
    simulation().replay(include_str!("kept/slow-dry-run-after-a-pause.json"))
}

#[test]
fn a_pool_that_is_held_on_its_last_node_gets_no_stand_in() -> Result<(), Failure> {
    simulation().replay(include_str!("kept/held-on-its-last-node.json"))
}

#[test]
fn no_exporter_starts_under_a_policy_that_its_node_does_not_load() -> Result<(), Failure> {
    simulation().replay(include_str!("kept/disabled-unit-and-new-exporters.json"))
}

#[test]
fn each_owner_reference_is_confirmed_by_itself() -> Result<(), Failure> {
    simulation().replay(include_str!("kept/rules-back-at-once.json"))
}

#[test]
fn a_superseded_pass_stops_asking_for_its_turn() -> Result<(), Failure> {
    simulation().replay(include_str!("kept/pool-returns-while-pruning-asks.json"))
}

#[test]
fn no_reboot_starts_in_an_upgrade_that_has_yet_to_be_rendered() -> Result<(), Failure> {
    simulation().replay(include_str!("kept/removed-as-an-upgrade-begins.json"))
}

#[test]
fn someone_elses_edit_in_place_counts_before_it_is_rendered() -> Result<(), Failure> {
    simulation().replay(include_str!("kept/others-edit-in-place.json"))
}

#[test]
fn a_delete_that_lands_after_its_replica_was_killed_is_made_good() -> Result<(), Failure> {
    simulation().replay(include_str!("kept/late-delete-of-a-killed-replica.json"))
}

#[test]
fn exporters_take_in_what_changed_just_before_a_pause() -> Result<(), Failure> {
    simulation().replay(include_str!("kept/paused-before-the-status.json"))
}

#[test]
fn an_undo_lends_its_slot_to_the_pool_that_must_go_before_it() -> Result<(), Failure> {
    simulation().replay(include_str!("kept/undo-behind-another.json"))
}

#[test]
fn an_older_record_ends_no_turn_whose_write_is_on_its_way() -> Result<(), Failure> {
    simulation().replay(include_str!("kept/record-restored-during-a-write.json"))
}

#[test]
fn a_configuration_that_the_cache_lacks_proves_no_policy() -> Result<(), Failure> {
    simulation().replay(include_str!("kept/nodes-config-not-yet-seen.json"))
}

#[test]
fn no_exporter_starts_under_a_damaged_policy_that_waits_to_be_removed() -> Result<(), Failure> {
    simulation().replay(include_str!("kept/damaged-policy-that-is-to-go.json"))
}

#[test]
fn a_pool_that_is_made_again_counts_while_it_loses_the_policy() -> Result<(), Failure> {
    simulation().replay(include_str!("kept/pool-returns-without-its-group.json"))
}

#[test]
fn an_invalid_group_keeps_no_other_pool_paused_once_the_rules_are_gone() -> Result<(), Failure> {
    simulation().replay(include_str!("kept/released-beside-an-invalid-group.json"))
}
