"""Set-up: all that a step size needs to know of the smoothness matrices L_i and their mean L.

The rules run on the server as serial code, and call a `Curvature`. Its words:

shape    the matrix W of a step γW
top(A)   the largest eigenvalue of A
reach    1/top(W^½ L W^½): the γ of gradient descent with that shape, which no other rule exceeds
scale    the largest γ with W⁻¹/γ ⪰ L + γM
model    what the server holds of L, as `--smoothness` chooses; the shapes are made from it
survey   the server's questions to all clients, each of them one round trip
pass     a question that carries one vector each way
hold     to give W to every rank, for methods whose clients apply it
ledger   it keeps each computed quantity with its cost, under a number called its account. Runs
         share the work, and each is charged for all that it needed, as if it were alone
"""
