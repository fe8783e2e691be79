//! The machine network, which needs no API.

use crate::install::host::Network;

#[test]
fn a_network_holds_the_addresses_of_its_family_and_prefix() {
    let holds = |network, address: &str| Network::parse(network).unwrap().contains(address.parse().unwrap());
    assert!(holds("192.0.2.0/25", "192.0.2.127") && !holds("192.0.2.0/25", "192.0.2.128"));
    assert!(holds("2001:db8::/32", "2001:db8::1") && holds("::/0", "2001:db8::1") && !holds("::/0", "192.0.2.1"));
    assert!(["192.0.2.0", "192.0.2.0/33", "host/8"].iter().all(|text| Network::parse(text).is_none()));
}
