//! Mail that is old enough to expire has left the page cache, so it is asked for ahead.

use fastrand::Rng;
use tokio::time::sleep;

use crate::pacing::bulk_site;
use crate::{HOUR, in_virtual_time};

#[test]
fn expiry_asks_for_every_manifest_ahead_and_for_neighbours_together() {
    in_virtual_time(async {
        let site = bulk_site(10, 600, &mut Rng::with_seed(1)).await;
        site.relay().unwrap().set_paused(true, None).unwrap();
        sleep(HOUR).await;
        site.config.lock().spool.expire_after = 2 * HOUR;
        site.restart();
        let waiting = site.spooled().len();
        let cache = site.disk.with_empty_cache(site.drained(3 * HOUR)).await;
        assert!(waiting > 500, "{waiting}");
        assert_eq!(cache.hits, waiting);
        assert!(cache.hints.len() < waiting / 20, "{:?}", cache.hints);
    });
}
