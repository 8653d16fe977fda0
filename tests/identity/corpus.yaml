# Made-up traffic, in pairs: a healthy workload, and a runaway that resembles it. `test_corpus.py` replays each under
# `max_turns: 6`, and any other `settings` that it names.
#
# A healthy workload is right if nothing is refused or gains a note, and its runs have the turns in `runs`, if given.
# A runaway is right if it is refused, and gets exactly `served` turns in all, or else 6. It retries its first
# refusal once and gives up, unless it `persists` with its steps.
#
# A step is done by the agent `who`, or else by `a`. Its keys take effect in this order:
#   times, do        repeat this step, or the steps under `do`
#   wait             seconds that pass first
#   start            a new agent, with any of: tools, force, system, history (the user's and the model's by turns),
#                    copy_of (another agent's history), headers, session, sample (its seed, user or metadata)
#   tools, headers   change these from now on; `unforced` stops forcing a tool
#   drop, keep       take this many items off the end of the history, or keep only so many of the last
#   wrote, say       add texts as the model, and then as the user
#   made_elsewhere   add a call with this argument, and its result, that did not come through the proxy
#   work             turns in which the model makes a new call
#   call             a turn in which it calls `tool` with this argument, and gives the call the id `call_id`
#   answer           a turn in which it says this
# Each turn lasts `takes` seconds. A `doomed` step is a runaway beside the healthy work, so it may be refused.
#
# In a text, $i is the round and $before the last one, $fresh is a new sentence, $padding is 28 KB, $refusal is the last
# refusal, $NAME is an agent's last answer, and $NAME_argument its last argument.

names:
  - &claude {x-claude-code-session-id: one}
  - &chat {tools: false}
  - &label "[[ ## sentiment ## ]] positive [[ ## completed ## ]]"
  - &demos [Awful., "[[ ## sentiment ## ]] negative [[ ## completed ## ]]", Lovely!, *label, Superb., *label]
  - &greeting Hello there! How can I assist you with your order today?
  - &brief Find out why the nightly build of the billing service fails.
  - &interrupted "[Request interrupted by user]"
  - &compact "CRITICAL: Respond with TEXT ONLY."
  - &continued This session is being continued from a previous conversation. So far, files were read.
  - &notice "[SYSTEM NOTIFICATION] Job $i is done."
  - &stopped {start: {headers: *claude}, say: Fix the bug., work: 9, doomed: true}
  - &answered {start: {headers: *claude}, say: Fix the bug., work: 3, answer: Done.}

pairs:
  # Chats.
  - healthy:
      is: a chat of many messages, a few seconds apart
      steps: [{start: *chat}, {times: 14, wait: 4, say: Question $i, answer: $fresh}]
    runaway:
      is: a script that answers each reply at once
      steps: [{start: *chat}, {times: 14, say: Question $i, answer: $fresh}]
  - healthy:
      is: a chat whose messages come more than ten minutes apart
      runs: [1, 1, 1]
      steps: [{start: *chat}, {times: 3, wait: 620, say: Question $i, answer: $fresh}]
    runaway:
      is: an agent in text with slow commands, whose results start with a tag
      steps: [{start: *chat}, {times: 9, wait: 620, say: <output>$i</output>, answer: "```ls $i```"}]
  - healthy:
      is: a coding chat whose prompts come minutes after each fenced reply
      steps: [{start: *chat}, {times: 9, wait: 200, say: Change $i, answer: "```edit $i```"}]
    runaway:
      is: an agent that gets the plain output of each fenced command
      steps: [{start: *chat}, {times: 9, wait: 20, say: total $i files, answer: "```ls $i```"}]
  - healthy:
      is: a chat whose messages start with different labels
      steps: [{start: *chat}, {times: 9, wait: 5, say: "Point$i: tell me more", answer: $fresh}]
    runaway:
      is: an agent whose slow results all start with one label
      steps: [{start: *chat}, {times: 9, wait: 90, say: "Exit code: $i", answer: $fresh}]
  - healthy:
      is: a chat whose messages start with a link or a footnote
      steps:
        - start: *chat
        - times: 8
          do: [{wait: 5, say: "[$i] is that so?", answer: $fresh}]
        - {times: 8, wait: 5, say: "https://example.com/$i", answer: $fresh}
    runaway:
      is: an agent whose slow results are JSON
      steps: [{start: *chat}, {times: 9, wait: 90, say: '{"rows": $i}', answer: $fresh}]
  - healthy:
      is: a chat with a model that reasons in its text, names types, draws tables and cites
      steps:
        - start: *chat
        - {times: 7, wait: 20, say: Question $i, answer: "<think>Is ```x``` needed?</think> $fresh"}
        - {times: 7, wait: 20, say: Question $i, answer: "Use List<String> $i."}
        - {times: 7, wait: 20, say: Question $i, answer: "| one<br>two | $i |"}
        - {times: 7, wait: 20, say: Question $i, answer: "[1] says so. $fresh"}
    runaway:
      is: an agent that reasons in its text, and then acts
      steps:
        - start: *chat
        - times: 3
          do:
            - {wait: 20, say: done $i, answer: "<think>Look.</think><ls page='$i'>"}
            - {wait: 20, say: done $i, answer: "Thought $i: look.\nAction $i: Search[$i]"}
            - {wait: 20, say: done $i, answer: "[$i, 2]"}
  - healthy:
      is: a chat whose questions are numbered
      steps: [{start: *chat}, {times: 9, wait: 5, say: "Question $i: why?", answer: $fresh}]
    runaway:
      is: an agent whose slow results are numbered
      steps: [{start: *chat}, {times: 9, wait: 90, say: "Observation $i: rows", answer: $fresh}]
  - healthy:
      is: a chat whose answers go to a keeper of memories, whose call nobody answers
      runs: [2, 2, 2, 2, 2]
      steps:
        - start: {}
        - times: 5
          do: [{wait: 30, say: Question $i, answer: $fresh}, {who: b, start: {}, say: "Remember: $a", call: $fresh}]
    runaway:
      is: such a keeper that never ends
      steps: [{start: {}, say: Question, answer: $fresh}, {who: b, start: {}, say: "Remember: $a", work: 9}]
  - healthy:
      is: a person who is stopped in a chat about code, and goes on
      steps:
        - start: *chat
        - {times: 7, wait: 20, say: Change $i, answer: "```edit $i```", doomed: true}
        - {wait: 8, say: "Why did you stop?", answer: $fresh}
    runaway:
      is: an agent in text that takes the refusal for a result
      persists: true
      steps:
        - start: *chat
        - {times: 7, say: "Observation: $i", answer: "```ls $i```"}
        - {times: 5, wait: 8, say: "Observation: the model failed $i times", answer: $fresh}
  - healthy:
      is: a chat that is silent for a long time after a quick exchange
      steps:
        - {start: *chat, say: Hello, answer: $fresh}
        - {say: <question>One</question>, answer: $fresh}
        - {wait: 900, say: <question>Two</question>, answer: $fresh}
    runaway:
      is: an agent in text that works past its time
      settings: {max_turns: 50}
      served: 13
      steps: [{start: *chat}, {times: 14, wait: 52, say: <output>$i</output>, answer: "```ls $i```"}]
  - healthy:
      is: a chat that sends each result without its tools, as the tutorials do
      runs: [2, 2, 2, 2, 2]
      steps:
        - start: {}
        - times: 5
          do: [{wait: 30, tools: true, say: Question $i, work: 1}, {tools: false, answer: $fresh}]
    runaway:
      is: an agent that leaves its tools out of every other request, and still gets calls
      steps: [{start: {}, say: Go.}, {times: 5, do: [{tools: true, work: 1}, {tools: false, work: 1}]}]
  - healthy:
      is: a chat that offers its tools only for some messages
      steps:
        - {start: {}, say: The weather?, work: 1, answer: $fresh}
        - {times: 9, wait: 100, tools: false, say: Question $i, answer: $fresh}
        - {times: 3, wait: 100, tools: true, say: And now $i?, work: 3, answer: $fresh}
    runaway:
      is: an agent with slow tools, whose history a watchdog reads before each step
      steps:
        - {start: {}, say: Go.}
        - times: 4
          do:
            - {work: 1}
            - {who: b, wait: 70, start: {tools: false, copy_of: a}, say: Is it stuck?, answer: "No."}
  - healthy:
      is: an answer that is regenerated long after its prompt
      runs: [4, 1]
      steps: [{start: {}, say: Go., work: 3, answer: $fresh}, {wait: 700, drop: 1, answer: $fresh}]
    runaway:
      is: a validator that discards each answer at once
      steps: [{start: {}, say: Go., work: 1, answer: $fresh}, {times: 9, drop: 1, answer: $fresh}]
  - healthy:
      is: a chat's reply that is regenerated again and again
      steps:
        - {start: *chat, say: Hello, answer: $fresh}
        - {wait: 5, say: A poem., answer: $fresh}
        - {times: 9, wait: 6, drop: 1, answer: $fresh}
    runaway:
      is: an agent in text that discards its replies, and backs off
      steps:
        - {start: *chat, say: Go., answer: "```ls```"}
        - {say: <output>ok</output>, answer: $fresh}
        - {times: 9, wait: 6, drop: 1, answer: $fresh}
  - healthy:
      is: a widget that greets with what a stopped stranger got under another key
      steps:
        - {start: *chat}
        - {times: 7, say: Hi $i, answer: *greeting, doomed: true}
        - {who: b, start: {tools: false, headers: {x-api-key: b}}, wrote: *greeting, say: My order., answer: $fresh}
    runaway:
      is: an agent that keeps only its last reply
      steps: [{start: *chat}, {times: 9, keep: 1, say: Go on $i., answer: $fresh}]
  - healthy:
      is: a widget that greets with what a stopped stranger got under another system prompt
      steps:
        - {start: {tools: false, system: You sell shoes.}}
        - {times: 7, say: Hi $i, answer: *greeting, doomed: true}
        - {who: b, start: {tools: false, system: You sell hats.}, wrote: *greeting, say: My order., answer: $fresh}
    runaway:
      is: an agent that keeps only its last action, under a system prompt with a clock in it
      steps:
        - {start: *chat, say: Go., answer: "```ls```"}
        - {times: 9, start: {tools: false, system: It is $i past ten.}, wrote: $a, say: ok, answer: "```ls $i```"}

  # Batches, few-shot prompts, RAG and evaluations.
  - healthy:
      is: a classifier whose answers equal its examples'
      runs: [1, 1, 1, 1, 1, 1, 1, 1, 1]
      steps: [{times: 9, start: {tools: false, history: *demos}, say: Item $i, answer: *label}]
    runaway:
      is: a few-shot agent whose every reply equals an example's
      steps: [{start: {tools: false, history: *demos}}, {times: 9, say: Item $i, answer: *label}]
  - healthy:
      is: a classifier whose answer equals one of its first examples, or one of its last
      runs: [1, 1, 1, 1, 1, 1, 1, 1]
      steps:
        - times: 4
          do:
            - {start: {tools: false, history: [Hi., OK., A., *label, B., x, C., y, D., z]}, say: A$i, answer: *label}
            - {start: {tools: false, history: [Hi., OK., B., x, C., y, D., z, A., *label]}, say: B$i, answer: "No."}
    runaway:
      is: a few-shot chain that is handed its own last reply
      steps:
        - {start: {tools: false, history: *demos}, say: Go., answer: $fresh}
        - {times: 9, start: {tools: false, history: *demos}, say: [Go., $a], answer: $fresh}
  - healthy:
      is: a classifier whose last example came through the proxy
      steps:
        - {start: *chat, say: Superb., answer: *label}
        - {times: 9, start: {tools: false, history: *demos}, say: Item $i, answer: *label}
    runaway:
      is: an agent that is given examples after its first reply, and repeats it
      steps:
        - {start: *chat, say: Superb., answer: *label}
        - {start: {tools: false, history: *demos}}
        - {times: 9, say: Item $i, answer: *label}
  - healthy:
      is: a lone call in a session whose run was abandoned long ago
      runs: [2, 1]
      steps:
        - {start: {session: s}, say: Go., work: 2}
        - {who: b, wait: 900, start: {tools: false, session: s}, say: Route this., answer: Easy.}
    runaway:
      is: a tool that makes lone calls in its agent's session without end
      settings: {prompt_gap: 0}
      steps:
        - {start: {session: s}, say: Go., work: 2}
        - {who: b, times: 9, wait: 50, start: {tools: false, session: s}, say: Page $i., answer: Read.}
  - not_on: [ollama]
    healthy:
      is: a judge with a forced tool that is given the history of a stopped agent in text
      runs: [6, 1]
      steps:
        - {start: *chat}
        - {times: 7, say: "Observation: $i", answer: "```ls $i```", doomed: true}
        - {who: b, start: {force: true, system: You grade., copy_of: a}, say: Grade it., call: poor}
    runaway:
      is: a stopped agent in text that is made to call a tool
      persists: true
      steps:
        - {start: *chat}
        - {times: 7, say: "Observation: $i", answer: "```ls $i```"}
        - {who: b, start: {force: true, copy_of: a}, say: Act., work: 9}
  - healthy:
      is: few-shot agents that each end as the example does
      runs: [2, 2, 2, 2, 2]
      steps:
        - times: 5
          do: [{start: {tools: false, history: *demos}, say: Item $i, answer: $fresh}, {say: Sure?, answer: *label}]
    runaway:
      is: a few-shot agent with tools that never ends
      steps: [{start: {history: *demos}, say: Go., work: 9}]
  - healthy:
      is: questions whose answers repeat a passage from the middle of a long prompt
      runs: [1, 1, 1, 1, 1, 1, 1, 1]
      steps:
        - times: 4
          do:
            - {start: *chat, say: [$padding, Passage $i says that the bridge was inspected twice., $padding, Quote it.]}
            - {answer: Passage $i says that the bridge was inspected twice.}
            - {start: *chat, say: [Passage $i says that the bridge was inspected twice., "Who did?"], answer: Ann.}
    runaway:
      is: a chain that rewrites its own last draft
      persists: true
      steps: [{times: 9, start: *chat, say: "Improve this: $a", answer: $fresh}]
  - not_on: [ollama]
    healthy:
      is: extractions with a forced tool that share a session
      runs: [1, 1, 1, 1, 1, 1, 1, 1, 1]
      steps: [{times: 9, start: {force: true, headers: {x-session-id: one}}, say: Item $i, call: $fresh}]
    runaway:
      is: an agent that is forced to call its only tool
      steps: [{start: {force: true, headers: {x-session-id: one}}, say: Go., work: 9}]
  - not_on: [ollama]
    healthy:
      is: few-shot extractions with a forced tool in a named session
      runs: [1, 1, 1, 1, 1, 1, 1, 1, 1]
      steps: [{times: 9, start: {force: true, session: s, history: *demos}, say: Item $i, call: positive}]
    runaway:
      is: an agent whose first call is forced, with sub-agents in its session
      steps:
        - {start: {force: true, session: s}, say: Go., work: 1}
        - {unforced: true, work: 1}
        - {times: 9, who: b, start: {session: s}, say: Look at $i., answer: Nothing.}
  - not_on: [ollama]
    healthy:
      is: judges with a forced tool that grade a stopped run
      steps:
        - {start: {}, say: Go.}
        - {times: 6, call: $fresh}
        - {work: 1, doomed: true}
        - {times: 5, who: judge, start: {force: true}, say: "Grade $i: $a_argument", call: poor}
    runaway:
      is: forced calls that each improve the one before
      steps:
        - {start: {force: true}, say: Write., call: $fresh}
        - {times: 9, start: {force: true}, say: "Improve this: $a_argument", call: $fresh}
  - not_on: [ollama]
    healthy:
      is: judges that are given a stopped run's history as their own
      runs: [6, 1, 1]
      steps:
        - {start: {}, say: Go., work: 9, doomed: true}
        - {who: b, start: {force: true, system: You grade., copy_of: a}, say: Grade it., call: poor}
        - {who: b, start: {tools: false, system: You grade., copy_of: a}, say: Why?, answer: It looped.}
    runaway:
      is: an agent that has its history read after a stop, and then tries again
      served: 7
      persists: true
      steps:
        - {start: {}, say: Go., work: 9}
        - {who: b, wait: 5, start: {tools: false, system: You review., copy_of: a}, say: Why?, answer: $fresh}
        - {wait: 5, work: 9}
  - healthy:
      is: an evaluation that grades each answer once
      steps:
        - times: 9
          do:
            - {start: {}, say: Task $i, work: 4, answer: $fresh}
            - {who: judge, start: *chat, say: "Grade: $a", answer: Good.}
    runaway:
      is: a worker that starts again from each verdict
      served: 12
      steps:
        - {who: judge, start: *chat}
        - times: 6
          do:
            - {start: {}, say: "Mend it. $judge", answer: $fresh}
            - {who: judge, start: *chat, say: "Grade: $a", answer: $fresh}
        - {start: {}, say: "Mend it. $judge", answer: $fresh}

  # Forks.
  - healthy:
      is: questions on one primed history that came through the proxy
      steps:
        - {start: *chat, say: Read this., answer: $fresh}
        - {times: 12, who: b, start: {tools: false, copy_of: a}, say: Question $i, answer: $fresh}
    runaway:
      is: an agent that discards each reply, and adds a complaint
      steps:
        - {start: *chat, say: Go., answer: $fresh}
        - {say: ok, answer: $fresh}
        - {times: 9, drop: 1, say: Wrong format $i., answer: $fresh}
  - healthy:
      is: agents on one primed history, of which one loops
      steps:
        - {start: {}, say: Read this., answer: $fresh}
        - {who: b, start: {copy_of: a}, say: The hard one., work: 9, doomed: true}
        - {times: 4, who: b, start: {copy_of: a}, say: Question $i, work: 3, answer: $fresh}
    runaway:
      is: a fork that never ends
      served: 8
      steps:
        - {start: {}, say: Read this., answer: $fresh}
        - {who: b, start: {copy_of: a}, say: One., answer: $fresh}
        - {who: b, start: {copy_of: a}, say: Two., work: 9}
  - healthy:
      is: questions without tools on the history of an agent that has answered
      steps:
        - {start: {}, say: Read this., work: 1, answer: $fresh}
        - {times: 9, who: b, start: {tools: false, copy_of: a}, say: Question $i, answer: $fresh}
    runaway:
      is: one such question that turns into an agent in text
      served: 8
      steps:
        - {start: {}, say: Read this., work: 1, answer: $fresh}
        - {times: 9, tools: false, say: "Observation: $i", answer: "```ls $i```"}
  - healthy:
      is: two forks that work side by side
      runs: [1, 5, 5]
      steps:
        - {start: {}, say: Read this., answer: $fresh}
        - {who: b, start: {copy_of: a}, say: One., work: 1}
        - {who: c, start: {copy_of: a}, say: Two., work: 1}
        - {times: 4, do: [{who: b, work: 1}, {who: c, work: 1}]}
    runaway:
      is: an agent that is forked beside itself at every step
      served: 13
      steps:
        - {start: {}, say: Read this., answer: $fresh}
        - {who: b, start: {copy_of: a}, say: Go on.}
        - {times: 9, do: [{who: b, work: 1}, {who: c, start: {copy_of: a}, say: Aside $i., answer: $fresh}]}

  # Samples, CI matrices and restarts.
  - healthy:
      is: samples of one task, each with a seed or a user, of which the first loops
      steps:
        - {start: {sample: first}, say: *brief, work: 9, doomed: true}
        - {times: 6, start: {sample: s$i}, say: *brief, work: 2, answer: Done.}
    runaway:
      is: a framework that starts its task again twice
      persists: true
      steps: [{times: 3, start: {sample: same}, say: *brief, work: 9}]
  - healthy:
      is: a matrix of equal jobs of which the first loops, and the next comes a little later
      steps:
        - {start: {}, say: *brief, work: 9, doomed: true}
        - {times: 4, wait: 15, start: {}, say: *brief, work: 2, answer: Done.}
    runaway:
      is: a supervisor that starts its task again without end
      persists: true
      served: 12
      steps: [{times: 30, wait: 1, start: {}, say: *brief, work: 9}]
  - healthy:
      is: equal jobs with no pause, of which a loop costs at most three
      steps:
        - {times: 4, start: {}, say: *brief, work: 9, doomed: true}
        - {times: 6, start: {}, say: *brief, work: 2, answer: Done.}
    runaway:
      is: a supervisor that starts its task again after a longer wait
      persists: true
      served: 12
      steps: [{times: 5, wait: 15, start: {}, say: *brief, work: 9}]
  - healthy:
      is: agents in text with one task, each in a session of its own, of which the first loops
      runs: [6, 1, 1]
      steps:
        - {start: {tools: false, session: s}, say: *brief, answer: "```ls```"}
        - {times: 6, say: "Observation: $i", answer: "```ls $i```", doomed: true}
        - {times: 2, start: {tools: false, session: s$i}, say: *brief, answer: Done.}
    runaway:
      is: an agent in text that is started again twice in its session
      persists: true
      steps:
        - {start: {tools: false, session: s}, say: *brief, answer: "```ls```"}
        - {times: 6, say: "Observation: $i", answer: "```ls $i```"}
        - {times: 2, start: {tools: false, session: s}, say: *brief, answer: "```ls```"}
  - healthy:
      is: a client that sends the first message of a stopped run a minute later
      steps: [*stopped, {wait: 61, say: Fix the bug., work: 5, answer: Done.}]
    runaway:
      is: a client that sends the first message of a stopped run again and again
      persists: true
      steps: [*stopped, {times: 9, wait: 5, say: Fix the bug., work: 1}]
  - healthy:
      is: a person who types another prompt after a stop
      runs: [6, 6]
      steps: [*stopped, {wait: 5, say: Try the other way., work: 5, answer: Done.}]
    runaway:
      is: a script that sends other words as soon as it is refused
      persists: true
      steps: [*stopped, {times: 9, wait: 1, say: Try way $i., work: 1}]
  - healthy:
      is: a person who is too quick after a stop, and then tries again
      steps: [*stopped, {say: "Hello?", work: 1, doomed: true}, {wait: 4, say: Go on., work: 2}]
    runaway:
      is: a client that retries the words that it added after a stop, and backs off
      persists: true
      steps: [*stopped, {say: Go on., work: 1}, {times: 5, wait: 8, work: 1}]
  - healthy:
      is: a person who starts afresh in a session, a minute after its stop
      steps: [*stopped, {wait: 61, start: {headers: *claude}, say: Write the docs., work: 5}]
    runaway:
      is: a script that starts afresh in a session with the next wording
      persists: true
      steps: [*stopped, {times: 9, wait: 5, start: {headers: *claude}, say: Attempt $i., work: 1}]
  - healthy:
      is: a person who compacts after a stop, and goes on
      steps:
        - *stopped
        - {wait: 5, say: *compact, answer: A summary.}
        - {wait: 5, start: {headers: *claude}, say: [*continued, <command-name>/compact</command-name>, Go on.], work: 6}
    runaway:
      is: a framework that hands the refusal back to the model
      persists: true
      steps: [*stopped, {times: 9, wait: 5, say: "Error $i: $refusal", work: 1}]

  # A client's own marks.
  - healthy:
      is: prompts that a person interrupts
      runs: [5, 5, 5, 5]
      steps:
        - {start: {headers: *claude}, say: One., work: 5}
        - {times: 2, say: [*interrupted, Prompt $i], work: 5}
        - {say: "[Request interrupted by user for tool use]\nThe last one.", work: 5}
    runaway:
      is: a summary that mentions an interruption
      steps:
        - {start: {headers: *claude}, say: One., work: 2}
        - times: 4
          do:
            - {say: *compact, answer: A summary.}
            - start: {headers: *claude}
              say: "This session is being continued from a previous one. [Request interrupted by user] Round $i."
              work: 1
  - healthy:
      is: a typed compaction long after the answer, and the next prompt
      runs: [4, 1, 6]
      steps:
        - *answered
        - {wait: 700, say: *compact, answer: A summary.}
        - {wait: 5, start: {headers: *claude}, say: [*continued, <command-name>/compact</command-name>, Next.]}
        - {work: 5, answer: Done.}
    runaway:
      is: an agent that compacts by itself after each slow tool
      steps:
        - {start: {headers: *claude}, say: One., work: 1}
        - times: 4
          do:
            - {wait: 70, say: *compact, answer: A summary.}
            - {start: {headers: *claude}, say: *continued, work: 1}
  - healthy:
      is: a side question while the main prompt works, and a suggestion after its answer
      runs: [6, 1, 1, 6]
      steps:
        - {start: {headers: *claude}, say: One., work: 3}
        - {who: b, start: {copy_of: a, headers: *claude}}
        - {who: b, say: ["<system-reminder>This is a side question from the user.", Why?], answer: $fresh}
        - {work: 2, answer: $fresh}
        - {who: b, start: {copy_of: a, headers: *claude}, say: "[SUGGESTION MODE: Suggest]", answer: Run the tests.}
        - {say: Two., work: 5, answer: Done.}
    runaway:
      is: an agent whose user asks side questions and types while it works
      served: 11
      steps:
        - {start: {headers: *claude}, say: One., work: 1}
        - times: 5
          do:
            - {who: b, start: {copy_of: a, headers: *claude}}
            - {who: b, say: ["<system-reminder>This is a side question from the user.", Why?], answer: $fresh}
            - {wait: 70, say: "The user sent a new message while you were working: $i", work: 1}
        - {work: 1}
  - healthy:
      is: a background job that reports long after the answer
      runs: [5]
      steps: [*answered, {times: 1, wait: 1800, say: *notice, answer: Noted.}]
    runaway:
      is: background jobs that report without end
      persists: true
      steps: [*answered, {times: 9, wait: 1800, say: *notice, answer: Noted $i.}]
  - healthy:
      is: two programs that each finish a prompt in one named session
      runs: [6, 6]
      steps:
        - {start: {session: s, headers: *claude}, say: One.}
        - {who: b, start: {session: s, headers: {x-claude-code-session-id: two}}, say: Two.}
        - {times: 5, do: [{work: 1}, {who: b, work: 1}]}
        - {answer: Done.}
        - {who: b, answer: Done.}
    runaway:
      is: two Codex sessions that take turns in one named session
      persists: true
      served: 12
      steps:
        - {start: {session: s, headers: {session-id: a, x-codex-turn-metadata: '{"root_turn_id": "a"}'}}, say: One.}
        - who: b
          start: {session: s, headers: {session-id: b, x-codex-turn-metadata: '{"root_turn_id": "b"}'}}
          say: Two.
        - {times: 9, do: [{work: 1}, {who: b, work: 1}]}
  - healthy:
      is: a side thread that asks about the main one's work
      runs: [6, 1]
      steps:
        - start: {headers: &main {session-id: a, thread-id: a, x-codex-turn-metadata: '{"root_turn_id": "a"}'}}
        - {say: One., work: 3}
        - who: b
          start: {copy_of: a, headers: &side {session-id: a, thread-id: b, x-codex-turn-metadata: '{"root_turn_id": "b"}'}}
        - {who: b, say: "What is it doing?", answer: $fresh}
        - {work: 2, answer: Done.}
    runaway:
      is: a main and a side thread that take turns
      persists: true
      served: 12
      steps:
        - {start: {session: s, headers: *main}, say: One., work: 1}
        - {who: b, start: {copy_of: a, session: s, headers: *side}, say: Two.}
        - {times: 9, do: [{work: 1}, {who: b, work: 1}]}

  # Sub-agents and cycles.
  - healthy:
      is: a prompt that names a path which a stopped agent has finished with
      steps:
        - {start: {}, say: One., call: services/billing/internal/invoices/renderer.py}
        - {work: 9, doomed: true}
        - {who: b, start: {}, say: Explain $a_argument please., work: 5, answer: Done.}
    runaway:
      is: a supervisor that delegates without end
      steps:
        - {start: {}, say: One.}
        - {times: 9, do: [{call: $fresh}, {who: b, start: {}, say: "Task: $a_argument", answer: Done.}]}
  - healthy:
      is: a prompt that repeats a question which another agent has searched for and answered
      runs: [2, 6]
      steps:
        - {start: {}, say: One., call: $fresh, answer: Done.}
        - {who: b, start: {}, say: "Is it true? $a_argument", work: 5, answer: Done.}
    runaway:
      is: a swarm whose agents hand off, and then say goodbye
      steps:
        - {start: {}, say: One., tool: handoff_to_agent, call: $fresh, answer: Bye.}
        - {times: 3, start: {}, say: "Handoff: $a_argument", tool: handoff_to_agent, call: $fresh, answer: Bye.}
  - healthy:
      is: a prompt that names a script which a stopped agent has spawned and finished with
      runs: [6, 6]
      steps:
        - {start: {}, say: One., tool: spawn_process, call: services/billing/internal/invoices/renderer.py}
        - {work: 9, doomed: true}
        - {who: b, start: {}, say: Explain $a_argument please., work: 5, answer: Done.}
    runaway:
      is: an agent that spawns sub-agents, and works on before they start
      steps:
        - {start: {}, say: One.}
        - times: 3
          do: [{tool: spawn_agent, call: $fresh}, {work: 1}, {who: b, start: {}, say: $a_argument, answer: Done.}]
        - {work: 1}
  - healthy:
      is: a person whose prompt quoted a reply, and who goes on after the stop
      runs: [6, 6]
      steps:
        - {start: *chat, say: Write., answer: $fresh}
        - {who: b, start: {}, say: "Check this: $a", work: 9, doomed: true}
        - {who: b, wait: 5, say: Try the other way., work: 5, answer: Done.}
    runaway:
      is: a sub-agent that is given one task after another
      steps:
        - {start: {}, say: One., call: $fresh}
        - {who: b, start: {}, say: "Task: $a_argument", answer: Done.}
        - {times: 5, do: [{call: $fresh}, {who: b, wait: 5, say: $a_argument, answer: Done.}]}
  - healthy:
      is: a person who opens a second conversation in a session whose run is open
      steps:
        - {start: {session: s}, say: One., work: 1}
        - {who: b, wait: 5, start: {session: s}, say: Two., work: 1, answer: Done.}
        - {who: b, times: 3, wait: 100, say: Prompt $i., work: 4, answer: Done.}
    runaway:
      is: sub-agents that share only their parent's session
      steps:
        - {start: {session: s}, say: One., work: 1}
        - {who: b, times: 9, wait: 5, start: {session: s}, say: Look at $i., work: 1, answer: Done.}
  - healthy:
      is: samples in turn that each search for their whole prompt
      runs: [2, 2, 2, 2, 2]
      steps: [{times: 5, start: {}, say: *brief, call: *brief, answer: Done.}]
    runaway:
      is: sub-agents that each hand on their own brief
      persists: true
      steps: [{times: 9, start: {}, say: *brief, call: *brief}]
  - healthy:
      is: samples that overlap, and each search for their whole prompt
      steps:
        - {who: s-1, start: {}, say: *brief, call: *brief}
        - times: 12
          do: [{who: s$i, start: {}, say: *brief, call: *brief}, {who: s$before, answer: Done.}]
    runaway:
      is: a supervisor that hands one brief to a new sub-agent again and again
      settings: {max_consecutive_identical_tool_calls: "off"}
      steps:
        - {start: {}, say: One.}
        - {times: 3, do: [{call: *brief}, {who: b, start: {}, say: "Task: $a_argument", answer: Done.}]}
        - {work: 1}
  - not_on: [gemini, converse, ollama, interactions]
    healthy:
      is: a history made elsewhere, with a call like a stopped stranger's, on a host with one call id
      steps:
        - {start: {}, say: One.}
        - {times: 6, call: page $i, call_id: call_7Hq2xLm9Pz4Rt8Vb}
        - {work: 1, doomed: true}
        - {who: b, start: {}, say: Mine., made_elsewhere: page 5, call_id: call_7Hq2xLm9Pz4Rt8Vb, answer: Done.}
    runaway:
      is: an agent on such a host that keeps only its last call
      steps: [{start: {}, say: One.}, {times: 9, keep: 2, call: page $i, call_id: call_7Hq2xLm9Pz4Rt8Vb}]
  - healthy:
      is: a long-lived agent whose prompts another model writes
      steps:
        - start: {}
        - times: 9
          do: [{who: b, start: *chat, say: Translate ticket $i., answer: $fresh}, {say: $b, answer: $fresh}]
    runaway:
      is: a writer that a judge sends back without end
      served: 12
      steps:
        - {start: {}, say: Write., answer: $fresh}
        - times: 6
          do: [{who: b, start: *chat, say: "Judge: $a", answer: $fresh}, {say: $b, answer: $fresh}]
  - healthy:
      is: a pipeline of three long-lived agents, with a new item for the first each time
      steps:
        - {start: {}, say: Ready?, answer: Yes!}
        - {who: b, start: {}, say: Set?, answer: Sure.}
        - {who: c, start: {}, say: Go?, answer: Fine.}
        - times: 9
          do: [{say: Item $i, answer: $fresh}, {who: b, say: $a, answer: $fresh}, {who: c, say: $b, answer: $fresh}]
    runaway:
      is: a ring of three long-lived agents
      served: 20
      steps:
        - {who: b, start: {}, say: Set?, answer: Sure.}
        - {who: c, start: {}, say: Go?, answer: Fine.}
        - {start: {}, say: Begin., answer: $fresh}
        - times: 9
          do: [{who: b, say: $a, answer: $fresh}, {who: c, say: $b, answer: $fresh}, {say: $c, answer: $fresh}]
  - healthy:
      is: an agent whose history holds a finished run's answer, and that then finishes
      runs: [2, 4]
      steps:
        - {who: b, start: {}, say: Research., work: 1, answer: $fresh}
        - {wait: 61, start: {}, say: Write., work: 2}
        - {wrote: $b, say: <notes>Use that.</notes>, work: 1, answer: Done.}
    runaway:
      is: an agent in text whose plans come from lone calls, and are put into its history
      served: 9
      steps:
        - {start: *chat, say: Go.}
        - times: 3
          do:
            - {answer: "```ls $i```"}
            - {say: <output>ok</output>, answer: "```cat $i```"}
            - {say: <output>ok</output>}
            - {who: b, start: *chat, say: Plan $i., answer: $fresh}
            - {wrote: "The plan: $b", say: Proceed.}
        - {answer: $fresh}

  # Hooks that nudge.
  - healthy:
      is: a person who says the same after each answer
      steps: [{start: {}}, {times: 12, wait: 3, say: Go on., answer: $fresh}]
    runaway:
      is: a hook that says the same after each answer
      served: 8
      steps: [{start: {}}, {times: 12, say: Go on., answer: $fresh}]
  - healthy:
      is: a script with a list of different prompts
      steps: [{start: {headers: *claude}}, {times: 12, say: Task $i., work: 2, answer: Done.}]
    runaway:
      is: a stop hook that finds another fault after each slow check
      steps:
        - *answered
        - {times: 9, wait: 90, say: "Stop hook feedback: fault $i", answer: Mended $i.}
