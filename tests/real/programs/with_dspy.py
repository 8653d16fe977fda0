"""A classifier with three worked examples. Its arguments are a ticket's words and the number of tickets."""

import sys

import dspy

QUEUES = ["Billing, invoices and refunds", "Outages and slow responses", "Accounts and signing in"]
TICKETS = ["I was charged twice.", "The site is down.", "I forgot my password."]

dspy.configure(lm=dspy.LM("openai/gpt-4o"))
classify = dspy.Predict("ticket -> queue")
classify.demos = [dspy.Example(ticket=ticket, queue=queue) for ticket, queue in zip(TICKETS, QUEUES, strict=True)]
for number in range(int(sys.argv[2])):
    print(number, classify(ticket=f"Ticket {number}: {sys.argv[1]}").queue)
