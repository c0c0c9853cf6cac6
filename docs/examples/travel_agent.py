"""Six weeks of a travel agent's memory, to look at in the viewer: `python travel_agent.py demo.mem`."""

import random
import sys
from datetime import UTC, datetime, timedelta

from eventstore import Beliefs, Continuity, EventStore, Memory, revert

now = datetime(2026, 3, 2, 9, tzinfo=UTC)
chance = random.Random(4)
CITIES = ("Lisbon", "Vienna", "Kyoto", "Tallinn", "Seville", "Bergen", "Krakow", "Porto")
WISHES = ("a quiet street", "a late checkout", "a desk in the room", "a station nearby", "breakfast before seven")


def wait(**duration: float) -> None:
    global now
    now += timedelta(**duration)


def talk(memory: Memory, author: str, asks: str, answer: str):
    wait(minutes=chance.randint(2, 40))
    asked = memory.add_message(asks, author=author)
    wait(seconds=chance.randint(2, 9))
    memory.add_message(answer, role="assistant")
    return asked


def plan_a_trip(memory: Memory, author: str) -> None:
    city, wish, nights = chance.choice(CITIES), chance.choice(WISHES), chance.randint(2, 6)
    asked = talk(memory, author, f"Find me {nights} nights in {city}, with {wish}.", f"I have three hotels in {city}.")
    memory.put("goal", f"Book {nights} nights in {city}", stratum="working_task", causes=[asked])
    memory.put("page", f"Hotels in {city}, sorted by price", stratum="navigation", kind="context")
    trip = {"nights": nights, "wish": wish, "paid": False}
    memory.put(f"trips/{city.lower()}", trip, reason="the client asked for it", causes=[asked])


with EventStore(sys.argv[1], clock=lambda: now) as store:
    for day in range(42):
        alice = Memory(store, "users/alice", actor="assistant", run=f"day-{day + 1}")
        if day == 0:
            alice.put("rule", "Ask before paying for anything.", kind="anchor", stratum="identity")
            alice.put("name", "Alice Berg", stratum="identity")
            said = talk(alice, "Alice", "I need a flight from Paris. I never eat fish.", "Noted. Which day?")
            Beliefs(alice).observe("diet", "No fish", stratum="preference", causes=[said])
            Beliefs(alice).observe("home", "Lives in Paris, near the Gare du Nord", grade="guess", causes=[said])
            alice.put("seat", "Aisle, near the front", stratum="preference")
            alice.put("budget", "Up to 180 euros a night, and economy flights", stratum="preference")
            store.tag("onboarded")
        if day == 12:
            said = talk(alice, "Alice", "I have moved to Oslo, close to the central station.", "I will plan from Oslo.")
            moved = "Lives in Oslo, near the central station"
            home = alice.put("home", moved, grade="confirmed", reason="she said that she moved", causes=[said])
            airport = alice.put("airport", "Flies from Oslo Gardermoen", causes=[home])
            alice.put("currency", "Show prices in kroner", stratum="preference", causes=[home])
            alice.put("transfer", "Takes the airport train, 20 minutes", grade="guess", causes=[airport])
        if day == 22:
            store.tag("before-sync")
            sync = Memory(store, "users/alice", actor="crm-sync", run="sync-7")
            wait(hours=3)
            sync.put("budget", "Up to 900 euros a night, and business flights", stratum="preference", reason="CRM row")
            sync.delete("diet", reason="not in the CRM")
        if day == 29:
            revert(store, runs=["sync-7"], actor="operator", reason="the sync mixed up two clients")
        if day == 33:
            store.erase("users/carol", actor="operator", reason="she closed her account")
        clients = ["Alice", "Bob", "Dana", *(["Carol"] if 5 < day < 18 else [])]
        for client in chance.choices(clients, k=chance.randint(1, 6) if day % 7 < 5 else 1):
            plan_a_trip(Memory(store, f"users/{client.lower()}", actor="assistant", run=f"day-{day + 1}"), client)
            wait(hours=chance.uniform(0.2, 2.5))
        if day % 7 == 4:
            Memory(store, "team/policies", actor="operator").put("fee", f"{12 + day // 7} euros a booking")
        if day % 3 == 2:
            mood = {"valence": chance.randint(10, 70), "energy": 110 - day - chance.randint(0, 20)}
            drift = round(chance.uniform(0.02, 0.1) + 0.3 * (22 <= day < 29), 3)
            Continuity(alice).handover("Nothing is paid yet.", prior_drift=drift, **mood)
        now = now.replace(hour=9, minute=0) + timedelta(days=1)
