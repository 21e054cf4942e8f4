// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Walks of a made-up task.

mod made;

use crate::{
    rule::{Expr, Restore, Rule},
    walk::Cache,
    End, Method, Reg,
};
use made::{cfa_at, ra, slot, Made, CODE, FP, FRAMELESS, HALT, LEAF, RECORD, SP};

/// Three functions with records, under one that has cleared fp.
fn chain() -> Made {
    let stack = [1, slot(3), ra(1), slot(5), ra(2), 0, ra(3)];
    Made::new(&[RECORD, RECORD, RECORD, HALT], &stack, slot(1))
}

/// A leaf without a record, under such a chain.
fn leaf() -> Made {
    let stack = [ra(1), slot(3), ra(2), 0, ra(3)];
    Made::new(&[LEAF, RECORD, RECORD, HALT], &stack, slot(1))
}

#[test]
fn an_unbroken_chain_is_complete_if_it_is_checked() {
    for (is_attached, reads_code) in [(true, true), (true, false), (false, true)] {
        let task = Made {
            is_attached,
            reads_code,
            ..chain()
        };
        // Where nobody is attached nothing is checked, and so nothing is known to be whole.
        let end = if is_attached {
            End::Complete
        } else {
            End::Uncertain
        };
        task.assert(&[1, 2, 3], "fff", end);
    }
}

#[test]
fn a_chain_that_ends_in_junk_is_not() {
    for is_attached in [true, false] {
        let mut task = Made {
            is_attached,
            ..chain()
        };
        task.stack[5] = 3;
        task.assert(&[1, 2, 3], "fff", End::NoRule);
    }
}

#[test]
fn the_caller_of_a_leaf_is_found_or_its_loss_is_told() {
    let mut task = leaf();
    // An idiom would give a plain `ret` away.
    task.code[(ra(0) - CODE) as usize..][..2].copy_from_slice(b"\x90\xc3");
    task.assert(&[1, 2, 3], "cff", End::Complete);
    task.reads_code = false;
    task.assert(&[2, 3], "ff", End::Uncertain);
    task.is_attached = false;
    task.assert(&[2, 3], "ff", End::Uncertain);
}

#[test]
fn a_frame_without_a_record_in_the_middle_of_a_chain_is_found() {
    let stack = [slot(6), ra(1), 1, 1, 1, ra(2), 0, ra(3)];
    let task = Made::new(&[RECORD, FRAMELESS, RECORD, HALT], &stack, slot(0));
    task.assert(&[1, 2, 3], "fcf", End::Complete);
}

#[test]
fn many_records_do_not_make_up_for_a_frame_that_lacks_one() {
    for is_constant in [true, false] {
        let stack = [slot(6), ra(2), 1, 1, 1, ra(2), 0, ra(3)];
        let mut task = Made::new(&[RECORD, FRAMELESS, RECORD, HALT], &stack, slot(0));
        task.is_constant = is_constant;
        let mut cache = Box::new(Cache::EMPTY);
        (0..300).for_each(|_| drop(task.walk_with(Some(&mut cache))));
        task.stack[1] = ra(1);
        let (callers, _, end) = task.walk_with(Some(&mut cache));
        assert_eq!((callers, end), (vec![ra(1), ra(2), ra(3)], End::Complete));
    }
}

#[test]
fn a_record_below_sp_is_passed_once() {
    // The running function's caller has made it, and takes it off the chain again.
    let stack = [1, slot(3), ra(1), slot(5), ra(2), 0, ra(3)];
    let unlink = b"\x48\x8b\x6d\x00\xc9\xc3";
    for reads_code in [true, false] {
        let mut task = Made::new(
            &[b"\x48\x83\xc4\x10\xc3", unlink, RECORD, HALT],
            &stack,
            slot(1),
        );
        task.reads_code = reads_code;
        let (callers, _, end) = task.walk_with(Some(&mut Box::new(Cache::EMPTY)));
        assert_eq!((callers, end), (vec![ra(1), ra(2), ra(3)], End::Complete));
    }
}

#[test]
fn a_null_word_under_a_wrong_rule_is_no_end() {
    let made = || Made::new(&[b"\x58\xc3", HALT], &[0, ra(1)], 1);
    let mut task = made().with_rules(&[(0, Some(8)), (1, None)]);
    task.assert(&[1], "c", End::Complete);
    task.reads_code = false;
    task.stack[1] = 1;
    task.assert(&[], "", End::BadPc);
}

#[test]
fn a_rule_that_leads_to_no_call_is_overruled() {
    let task = Made::new(&[b"\x58\xc3", HALT], &[ra(9), ra(1)], 1);
    let task = task.with_rules(&[(0, Some(8)), (1, None)]);
    task.assert(&[1], "c", End::Complete);
}

#[test]
fn a_function_that_never_returns_is_read_from_its_entry() {
    let mut task = Made::new(&[b"\xeb\xfc", HALT], &[ra(1), 1, 1, ra(1)], 1);
    // sub $24, %rsp, and nops up to the loop
    task.code[..4].copy_from_slice(b"\x48\x83\xec\x18");
    task.code[4..30].fill(0x90);
    task.code[64 + 27..][..5].copy_from_slice(b"\xe8\xa0\xff\xff\xff");
    task.initial_sp = Some(slot(4));
    task.assert(&[1], "c", End::Complete);
}

#[test]
fn a_warm_walk_looks_nothing_up_and_reads_no_code() {
    let stack = [ra(1), 1, 1, 1, ra(2), slot(7), ra(3), 0, ra(4)];
    let task = Made::new(&[LEAF, FRAMELESS, RECORD, RECORD, HALT], &stack, slot(5));
    let (task, mut cache) = (task.with_rules(&[(4, None)]), Box::new(Cache::EMPTY));
    let cold = task.walk_with(Some(&mut cache));
    assert_eq!((cold.1.as_str(), cold.2), ("ccff", End::Complete));
    task.walk_with(Some(&mut cache));
    let before = (task.look_ups.get(), task.code_reads.get());
    assert_eq!(task.walk_with(Some(&mut cache)), cold);
    assert_eq!((task.look_ups.get(), task.code_reads.get()), before);
}

#[test]
fn replaced_code_never_gets_the_old_rule() {
    for is_constant in [true, false] {
        let mut task = Made::new(&[LEAF, HALT, HALT], &[ra(1), ra(2)], 1);
        task.is_constant = is_constant;
        let mut cache = Box::new(Cache::EMPTY);
        assert_eq!(task.walk_with(Some(&mut cache)).0, [ra(1)]);
        task.code[32..34].copy_from_slice(b"\x58\xc3");
        task.changes += u64::from(is_constant);
        assert_eq!(task.walk_with(Some(&mut cache)).0, [ra(2)]);
    }
}

#[test]
fn a_record_in_unreadable_code_is_kept_for_frames_of_its_size() {
    let stack = [ra(1), 1, 1, 0, ra(2)];
    let mut task = Made::new(&[LEAF, HALT, HALT], &stack, slot(3)).with_rules(&[(2, None)]);
    task.is_constant = false;
    let mut cache = Box::new(Cache::EMPTY);
    let whole = (vec![ra(1), ra(2)], "cf".into(), End::Complete);
    assert_eq!(task.walk_with(Some(&mut cache)), whole);
    // A stale return address would mislead a search of the frame, so none is made.
    task.stack[1] = ra(2);
    assert_eq!(task.walk_with(Some(&mut cache)), whole);
    // The same bytes are now part of a function that has no record, and the caller's is further up.
    task.stack[3..7].copy_from_slice(&[ra(1), 1, 0, ra(2)]);
    task.fp = slot(5);
    assert_ne!(task.walk_with(Some(&mut cache)).2, End::Complete);
}

/// A JIT's leaf, whose return follows so many nops.
fn long_leaf(nops: usize) -> Made {
    let mut task = Made::new(&[&[], HALT, HALT], &[ra(1), ra(2)], 1);
    task.code[0x400..][..nops].fill(0x90);
    task.code[0x400 + nops] = 0xc3;
    (task.pc, task.is_constant) = (CODE + 0x400, false);
    task
}

#[test]
fn a_change_near_the_pc_or_in_the_epilogue_is_noticed() {
    for at in (0..896).step_by(13).chain([2999]) {
        let (mut task, mut cache) = (long_leaf(3000), Box::new(Cache::EMPTY));
        (0..2).for_each(|_| assert_eq!(task.walk_with(Some(&mut cache)).0, [ra(1)]));
        // pop %rax
        task.code[0x400 + at] = 0x58;
        assert_eq!(task.walk_with(Some(&mut cache)).0, [ra(2)], "{at}");
    }
}

#[test]
fn a_search_ends_at_a_kept_rule_and_rests_on_its_code() {
    let (mut task, mut cache) = (long_leaf(6000), Box::new(Cache::EMPTY));
    task.code[0x400 + 300] = 0x58;
    let mut walk = |task: &mut Made, at: u64| {
        task.pc = CODE + 0x400 + at;
        (task.walk_with(Some(&mut cache)).0, task.code_reads.take())
    };
    let (later, earlier) = (walk(&mut task, 400), walk(&mut task, 0));
    assert_eq!((later.0, earlier.0), (vec![ra(1)], vec![ra(2)]));
    assert!(earlier.1 * 2 < later.1, "{} {}", earlier.1, later.1);
    // push %rax
    task.code[0x400 + 5999] = 0x50;
    assert_eq!(walk(&mut task, 0).0, [ra(1)]);
}

#[test]
fn the_next_lines_rule_serves_only_where_the_frame_is_the_same() {
    // mov %rbp, (%rsp) has not run yet, so the word there is not the caller's frame pointer.
    let mut task = Made::new(&[&[], RECORD, HALT], &[1, ra(1), 0, ra(2)], slot(2));
    task.code[0x7c..][..6].copy_from_slice(b"\x48\x89\x2c\x24\x90\x90");
    task.code[0x82..][..2].copy_from_slice(b"\x5d\xc3");
    (task.pc, task.is_constant) = (CODE + 0x7c, false);
    assert_eq!(
        task.walk_with(Some(&mut Box::new(Cache::EMPTY))).0,
        [ra(1), ra(2)]
    );
}

#[test]
fn a_kept_rule_must_still_lead_to_a_call() {
    let (mut task, mut cache) = (long_leaf(8), Box::new(Cache::EMPTY));
    (0..2).for_each(|_| assert_eq!(task.walk_with(Some(&mut cache)).0, [ra(1)]));
    task.stack[0] = ra(9);
    assert_eq!(task.walk_with(Some(&mut cache)).0, []);
}

#[test]
fn readings_outlast_other_changes_and_serve_one_process() {
    // A search that succeeds, and one that fails.
    for last in [0xc3, 0xcc] {
        let (mut task, mut cache) = (long_leaf(256), Box::new(Cache::EMPTY));
        task.code[0x500] = last;
        let mut reads = |task: &Made| {
            task.walk_with(Some(&mut cache));
            task.code_reads.take()
        };
        let (cold, _, warm) = (reads(&task), reads(&task), reads(&task));
        assert!(warm < cold, "{warm} {cold}");
        task.changes += 1;
        task.code[0x600] = 0x90;
        assert_eq!(reads(&task), warm);
        task.process += 1;
        assert_eq!(reads(&task), cold);
        task.process -= 1;
        assert_eq!(reads(&task), warm);
    }
}

#[test]
fn reading_takes_its_share_of_the_time_and_no_more() {
    // Each walk is in a new process, 7,000 instructions before a return.
    let (mut task, mut cache) = (long_leaf(7000), Box::new(Cache::EMPTY));
    let mut read = Vec::new();
    for millisecond in 1..=1000 {
        (task.process, task.now) = (millisecond, Some(millisecond * 1_000_000));
        match task.walk_with(Some(&mut cache)) {
            (callers, ..) if callers == [ra(1)] => read.push(millisecond),
            short => assert_eq!(short, (vec![], String::new(), End::OutOfBudget)),
        }
    }
    // A search costs 6 million, and a second earns 125 million beside the first 40. Half of that
    // goes into skipping to the end of a line at each walk.
    assert!(
        (15..28).contains(&read.len()) && read.last() > Some(&900),
        "{read:?}"
    );
}

/// The running function has been called from writable memory, and that from a chain.
fn made_writable() -> Made {
    let stack = [slot(2), ra(3), slot(4), ra(1), 0, ra(2)];
    let mut task = Made::new(&[RECORD, RECORD, HALT, RECORD], &stack, slot(0));
    task.first_writable = 3;
    task
}

#[test]
fn code_that_is_writable_for_a_moment_is_still_code() {
    let mut task = made_writable();
    task.assert(&[3, 1, 2], "fff", End::Complete);
    task.is_attached = false;
    task.assert(&[3, 1, 2], "fff", End::Uncertain);
}

#[test]
fn data_is_no_frame() {
    for is_attached in [true, false] {
        // It follows no call, and then it does but has no caller.
        for (index, word) in [(1, ra(4)), (3, 1)] {
            let mut task = Made {
                is_attached,
                ..made_writable()
            };
            task.stack[index] = word;
            let (callers, _, end) = task.walk_with(Some(&mut Box::new(Cache::EMPTY)));
            assert!(
                callers.is_empty() && end.is_broken(),
                "{callers:x?} {end:?}"
            );
        }
    }
}

#[test]
fn a_null_return_address_ends_a_fiber_if_the_code_agrees() {
    let made = || Made::new(&[LEAF, FRAMELESS], &[ra(1), 1, 1, 1, 0], 0);
    let mut task = made().with_rules(&[(0, Some(8)), (1, Some(32))]);
    task.assert(&[1], "e", End::Complete);
    task.reads_code = false;
    task.assert(&[1], "e", End::Uncertain);
}

#[test]
fn a_frame_of_hotspots_interpreter_has_its_callers_sp() {
    let mut stack = [1; 19];
    // A compiled method, the interpreter's frame, what an adapter has added, and a compiled caller.
    (stack[0], stack[1], stack[9]) = (ra(1), slot(1), slot(14));
    (stack[10], stack[11], stack[15], stack[17]) = (0, ra(2), ra(2), ra(3));
    let mut task = Made::new(&[LEAF, &[], FRAMELESS, HALT], &stack, slot(10));
    task.code[64 + 30..][..10].copy_from_slice(b"\xcc\xcc\x48\x8b\x65\xf0\x48\xc7\x45\xf0");
    task.with_rules(&[(3, None)])
        .assert(&[1, 2, 3], "cfc", End::Complete);
}

/// A task with rules for its first functions, and only those, of which the next is outermost.
fn by_rules_alone(rules: &[Rule], stack: &[u64], fp: u64) -> Made {
    let rules = rules.iter().copied().map(Some).chain([None]).enumerate();
    let rows = rules.map(|(function, rule)| (ra(function) - 32..ra(function) + 32, rule));
    let mut task = Made::new(&[HALT; 4], stack, fp).with_rows(rows);
    task.reads_code = false;
    task
}

#[test]
fn a_call_at_the_end_of_a_function_has_that_functions_rule() {
    let rows = [
        (ra(0)..ra(0) + 1, Some(cfa_at(SP, 8))),
        (ra(1) - 2..ra(1), Some(cfa_at(SP, 16))),
        (ra(1)..ra(1) + 1, Some(cfa_at(SP, 8))),
        (ra(2) - 2..ra(3) + 1, None),
    ];
    let task = Made::new(&[HALT; 4], &[ra(1), ra(3), ra(2)], 1).with_rows(rows);
    task.assert(&[1, 2], "ee", End::Complete);
}

#[test]
fn a_rule_from_sp_must_move_up_the_stack() {
    let rules = [cfa_at(SP, 32), cfa_at(SP, -16)];
    by_rules_alone(&rules, &[1, ra(2), 1, ra(1)], 1).assert(&[1], "e", End::BadSp);
}

#[test]
fn stacks_that_lead_to_each_other_are_left_after_one_round() {
    let mut rule = cfa_at(FP, 16);
    rule.set(FP, Restore::By(Expr::saved_at(-16)));
    let stack = [slot(4), ra(0), 1, 1, slot(0), ra(0)];
    by_rules_alone(&[rule], &stack, slot(4)).assert(&[0; 3], "eee", End::BadSp);
}

#[test]
fn a_register_that_a_callee_has_lost_is_not_used() {
    const RBX: Reg = Reg(3);
    // The task has 1 in that register.
    let mut rules = [cfa_at(SP, 8), cfa_at(RBX, slot(2) as i32 - 1)];
    by_rules_alone(&rules, &[ra(1), ra(2)], 1).assert(&[1, 2], "ee", End::Complete);
    rules[0].set(RBX, Restore::Lost);
    by_rules_alone(&rules, &[ra(1), ra(2)], 1).assert(&[1], "e", End::LostRegister);
}

#[test]
fn a_process_with_a_dead_ones_address_space_gets_none_of_its_rules() {
    let mut cache = Box::new(Cache::EMPTY);
    for (process, size, caller) in [(1, 8, 1), (2, 16, 2)] {
        let mut task = Made::new(&[HALT; 3], &[ra(1), ra(2)], 1).with_rules(&[
            (0, Some(size)),
            (1, None),
            (2, None),
        ]);
        task.process = process;
        assert_eq!(task.walk_with(Some(&mut cache)).0, [ra(caller)]);
    }
}

#[test]
fn gos_scheduler_has_no_caller() {
    let calls: [(&[u8], &[u8]); 3] = [
        (
            b"\x49\x8b\x66\x38\x50\x4c\x8b\x22\x41\xff\xd4",
            b"\x90\x58\xc3",
        ),
        (b"\x48\x8b\x63\x38\xe8\x1b\0\0\0", b"\xe8\x1b\0\0\0\xc3"),
        (
            b"\x48\x8b\x63\x38\x48\x8b\x6b\x68\xe8\x1b\0\0\0",
            b"\xe8\x1b\0\0\0\xc3",
        ),
    ];
    let ends = [End::Complete, End::Uncertain, End::Uncertain];
    for ((before, after), end) in calls.into_iter().zip(ends) {
        // The stack above it and the record at its frame pointer both have a stale return address.
        let stack = [ra(1), ra(2), ra(2), 0, ra(2)];
        let mut task = Made::new(&[LEAF, after, HALT], &stack, slot(3));
        task.code[64 + 32 - before.len()..][..before.len()].copy_from_slice(before);
        task.assert(&[1], "c", end);
    }
}

#[test]
fn a_full_callchain_is_the_depth_limit() {
    let stack: Vec<_> = (1..40).flat_map(|i| [slot(2 * i), ra(0)]).collect();
    Made::new(&[RECORD], &stack, slot(0)).assert(&[0; 16], &"f".repeat(16), End::DepthLimit);
}

#[test]
fn letters_name_one_method_each() {
    for method in Method::ALL {
        assert_eq!(Method::from_letter(method.letter()), Some(method));
    }
}
