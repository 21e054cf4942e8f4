(* SPDX-License-Identifier: GPL-2.0 *)
(* A known chain that runs on a fiber, under a handler. Its last function allocates, calls C, and
   now and then performs an effect. *)

open Effect.Deep

type _ Effect.t += Next : int -> int Effect.t

let kept = Array.make 256 []

let[@inline never] third x =
  let numbers = ref [] in
  for i = 1 to 40 do
    numbers := (x + i) :: !numbers
  done;
  kept.(x land 255) <- !numbers;
  let x = x + Hashtbl.hash x in
  if x land 15 = 0 then Effect.perform (Next x) + 1 else x

let[@inline never] second x =
  let x = ref x in
  for _ = 1 to 200 do
    x := (!x * 31) + (!x lsr 9)
  done;
  third !x + 1

let[@inline never] first x =
  let x = ref x in
  for _ = 1 to 200 do
    x := (!x * 37) + (!x lsr 11)
  done;
  second !x + 1

let[@inline never] body () : unit =
  let x = ref 1 in
  while true do
    x := first !x
  done

let[@inline never] handle () =
  let effc (type a) (performed : a Effect.t) =
    match performed with
    | Next x -> Some (fun (rest : (a, _) continuation) -> continue rest (x + 1))
    | _ -> None
  in
  try_with body () { effc };
  print_endline "done"

let () =
  print_endline "ready";
  handle ();
  exit 0
