//! The last pass of a tree that has left the plan, or whose root is being deleted.

use crate::{Context, Controller, Stop};

pub(super) async fn run<C: Controller>(
    controller: &C,
    tree: &str,
    is_abandoned: bool,
    cx: &Context,
) -> Result<(), Stop> {
    let pass = async {
        // The plan may rest on a cached root from before the tree was added.
        cx.confirm().await?;
        if is_abandoned {
            let note = format!("{tree} is abandoned, and what it has made outside this cluster stays");
            tracing::warn!(detail = note, "a tree gets no last pass");
            cx.warning("Abandoned", &note).await;
        } else if let Some(note) = cx.note_for_last_pass(tree).await? {
            controller.last_pass(tree, &note, cx).await?;
            cx.delete_remote_children(tree).await?;
        }
        Ok(cx.end_last_pass(tree).await?)
    };
    // What it waits for is likely to be out of any watch's sight, and the root cannot go meanwhile.
    let stop = |stop: Stop| stop.at_most(cx.config().max_backoff);
    pass.await.map_err(|it| stop(it).map_message(|problem| format!("the last pass of {tree}: {problem}")))
}
