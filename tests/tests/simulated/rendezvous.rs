//! Long messages beside others, and packets that make no sense.

use std::time::Duration;

use candor_btl::{Capabilities, Packet, Peer, Sent};
use candor_pml::{Cause, Context, Envelope, Incoming, Lane, LossKind, Outgoing, Pattern};
use candor_tests::simulator::words::{WORD, Words, vector};
use candor_tests::simulator::{Cluster, Conditions, Machine, fibres};

const CONTEXT: Context = Context::new(1, Lane::PointToPoint);

fn pattern(tag: i32) -> Pattern {
    Pattern { context: CONTEXT, source: Some((1, Peer(1))), tag: Some(tag) }
}

#[test]
fn shorter_messages_wait_for_few_fragments_of_a_long_one() {
    const FRAGMENT: usize = 32 << 10;
    let capabilities = Capabilities { fragment: FRAGMENT, ..Capabilities::default() };
    let conditions = Conditions { capacity: FRAGMENT, delay: 1, ..Conditions::drawn(0, FRAGMENT) };
    let cluster =
        Cluster::new(2, Conditions { capabilities, eager_budget: usize::MAX, ..conditions });
    let (receiver, sender) = (cluster.endpoint(0), cluster.endpoint(1));
    let packets = || receiver.inspect().traffic.first().map_or(0, |it| it.received as usize);
    let memory = [128 * FRAGMENT, 3 * FRAGMENT, WORD]
        .map(|bytes| [(); 2].map(|()| Words::blank(bytes / WORD, 1)));
    for (tag, [from, into]) in (0..).zip(&memory) {
        let (before, envelope) = (packets(), Envelope { context: CONTEXT, source: 1, tag });
        let receive = receiver.start_recv(Incoming::new(pattern(tag), &into.all()));
        sender.start_send(Outgoing::new(Peer(0), envelope, &from.all())).unwrap();
        // The long one only gets going.
        while if tag == 0 { packets() < 4 } else { !receiver.is_done(receive) } {
            assert!(cluster.step());
        }
        assert!(packets() - before < 16, "message {tag} took {} packets", packets() - before);
    }
    cluster.settle();
    assert!(packets() > 128);
}

/// A pass holds the engine's lock, which other threads need.
#[test]
fn one_pass_moves_only_a_part_of_a_long_message() {
    const MIB: usize = 1 << 20;
    let conditions = Conditions { machine: None, ..Conditions::modelled(Machine::TCP) };
    for receiver in [0, 1] {
        let cluster = Cluster::new(2, conditions);
        let (sender, values) = (cluster.endpoint(1), vector([0, 0], 16 * MIB / WORD));
        sender.set_threaded();
        let [from, into] = [Words::placed(&values, 1, false), Words::blank(values.len(), 1)];
        let envelope = Envelope { context: CONTEXT, source: 1, tag: 0 };
        cluster.endpoint(receiver).start_recv(Incoming::new(pattern(0), &into.all()));
        let send = sender.start_send(Outgoing::new(Peer(receiver as u32), envelope, &from.all()));
        let (send, mut passes) = (send.unwrap().expect("it is too long to be eager"), 0);
        while !sender.is_done(send) {
            passes += usize::from(sender.progress());
            fibres::pass(Duration::from_millis(1));
            (receiver == 0).then(|| cluster.endpoint(0).catch_up());
        }
        cluster.settle();
        assert!(passes >= 7 && into.values() == values, "{passes} passes to rank {receiver}");
    }
}

#[test]
fn a_packet_that_makes_no_sense_is_a_loss_of_that_kind() {
    let cluster = Cluster::new(2, Conditions::drawn(0, 200));
    let (receiver, into) = (cluster.endpoint(0), Words::blank(1, 1));
    let receive = receiver.start_recv(Incoming::new(pattern(0), &into.all()));
    let nonsense = Packet { kind: 200, header: &[], body: &b"nonsense"[..] };
    assert_eq!(
        cluster.endpoint(1).with_network(|it| it.send_short(Peer(0), &nonsense)),
        Sent::Whole
    );
    cluster.settle();
    let error = receiver.take(receive).expect("it has ended").unwrap_err();
    assert_eq!(error.cause(), Cause::Lost(LossKind::BadPacket));
}
