package redisstore_test

import (
	"encoding/hex"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/weirtest/redistest"
	"github.com/weir/weir/internal/weirtest/testenv"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/redisstore"
)

// TestReadsVersion1 loads state that was written at 12:00 and 12:01. The file
// must never be changed: it represents the data in users' servers.
func TestReadsVersion1(t *testing.T) {
	t.Parallel()
	fixture, err := os.ReadFile("testdata/version1.txt")
	if err != nil {
		t.Fatal(err)
	}
	server := redistest.Start(t)
	for line := range strings.Lines(string(fixture)) {
		switch f := strings.Fields(line); f[0] {
		case "string":
			value, _ := hex.DecodeString(f[2])
			if since, _, _ := strings.Cut(string(value), " "); strings.HasSuffix(f[1], ":since") {
				value = []byte(since + " " + server.Info("master_replid"))
			}
			server.Do("SET", f[1], value)
		case "zset":
			server.Do("ZADD", f[1], f[2], f[3])
		}
	}
	startTime := time.Date(2027, time.January, 5, 12, 0, 0, 0, time.UTC)
	timeAfter := func(d time.Duration) store.Time { return store.TimeOf(startTime.Add(d)) }
	s := newStore(t, server.Client(), redisstore.Config{Clock: func() time.Time { return startTime.Add(2 * time.Minute) }})

	ops := append(newOpsOfEachKind(startTime), newTake(userMeter, hashID("large"), 300_000),
		newTake(banMeter, hashID("struck"), 3), newClaim(hashID("early"), startTime.Add(-time.Second)))
	for i, expected := range []store.Result{
		{Used: 2, Reset: timeAfter(time.Hour)},
		{Used: 2, Reset: timeAfter(time.Hour)},
		{Used: 2, Reset: timeAfter(time.Hour)},
		{Used: 1, Reset: timeAfter(61 * time.Minute)},
		{Verdict: store.Exceeded, Used: 1, Wait: 58 * time.Minute, Reset: timeAfter(time.Hour)},
		{Verdict: store.Exceeded, Used: 1, Wait: 58 * time.Minute, Reset: timeAfter(time.Hour)},
		{Used: 200_000, Reset: timeAfter(time.Hour)},
		{Used: 1, Reset: timeAfter(2 * time.Minute)},
		{Verdict: store.HistoryUnknown, Wait: time.Second, Reset: timeAfter(2 * time.Minute)},
	} {
		ops[i].Type = store.Peek
		if actual := mustApply(t, s, ops[i])[0].Result; actual != expected {
			t.Errorf("op %d, of %s: %+v; expected %+v", i, ops[i].Meter.Name, actual, expected)
		}
	}

	// The fixture has a retry record for this limit, so another refusal is a strike.
	actual := mustApply(t, s, newTake(banMeter, hashID("struck"), 3), newTake(cooldownMeter, hashID("struck"), 1))[0].Used
	if actual != 2 {
		t.Errorf("%d strikes; expected 2", actual)
	}
	expected := []store.BanRecord{{Name: "abuse", ID: hashID("ban"), Label: "someone", Level: 1, Until: timeAfter(time.Hour)}}
	if actual := listBans(t, s, 10); !slices.Equal(actual, expected) {
		t.Errorf("Bans = %+v; expected %+v", actual, expected)
	}
}

var cooldownMeter = &store.Meter{Space: 5, Name: "cooldown", Kind: store.Window, Per: time.Hour, Strike: store.IfIgnored}

// applyAndFindKey flushes server, applies op, and returns the key that op wrote.
func applyAndFindKey(t *testing.T, server *redistest.Server, s store.Store, op store.Op) (key string) {
	server.Do("FLUSHALL")
	mustApply(t, s, op)
	for _, key := range server.Client().Keys(t.Context(), "*").Val() {
		if !strings.HasSuffix(key, ":since") && !strings.HasSuffix(key, ":bans") {
			return key
		}
	}
	t.Fatalf("%s wrote no key", op.Meter.Name)
	return ""
}

func TestMalformedValueIsTreatedAsAbsentExceptNonce(t *testing.T) {
	t.Parallel()
	server, now := redistest.Start(t), time.Now()
	s := newStore(t, server.Client(), redisstore.Config{Clock: func() time.Time { return now }})
	for _, op := range newOpsOfEachKind(now) {
		key := applyAndFindKey(t, server, s, op)
		for _, corruption := range [][]any{{"SET", key, ""}, {"SET", key, "17"}, {"APPEND", key, "x"}, {"HSET", key, "a", "b"}} {
			if corruption[0] == "HSET" {
				server.Do("DEL", key)
			}
			server.Do(corruption...)
			expected := store.Fits
			switch op.Meter {
			case nonceMeter:
				expected = store.Exceeded
			case banMeter:
				expected = store.BanStarted
			}
			actual := mustApply(t, s, op)[0]
			if actual.Verdict != expected || peekUsed(t, s, op) != 1 || server.Do("TTL", key) == "-1" {
				t.Errorf("%s after %v: %+v and a TTL of %s", op.Meter.Name, corruption[0], actual.Result, server.Do("TTL", key))
			}
		}
	}
}

func TestMalformedBanIndexAndEpochAreReplaced(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	s := newStore(t, server.Client(), redisstore.Config{})
	server.Do("SET", "weir:1:{8p5}:bans", "x")
	server.Do("SET", "weir:1:{8p5}:since", "x")
	if bans := listBans(t, s, 10); len(bans) != 0 {
		t.Errorf("Bans = %v", bans)
	}
	ops := mustApply(t, s, newBan(idInGroup(0, 1), time.Now().Add(time.Hour)),
		newClaim(idInGroup(0, 2), time.Now().Add(-time.Minute)))
	if bans := listBans(t, s, 10); len(bans) != 1 || ops[1].Verdict != store.HistoryUnknown {
		t.Errorf("Bans = %v, and an old nonce has the verdict %d", bans, ops[1].Verdict)
	}
}

func TestCorruptValueAffectsOnlyItsKey(t *testing.T) {
	t.Parallel()
	server, clock := redistest.Start(t), testenv.NewClock(time.Now())
	client := server.Client()
	s := newStore(t, client, redisstore.Config{Clock: clock.Now})
	random := rand.New(rand.NewPCG(1, 2))
	for _, op := range newOpsOfEachKind(clock.Now()) {
		op.IssuedAt = 0
		key := applyAndFindKey(t, server, s, op)
		clock.Advance(time.Second)
		op.Member++
		mustApply(t, s, op)
		validValue := client.Get(t.Context(), key).Val()
		for i := range 300 {
			value := []byte(validValue)
			for range 1 + random.IntN(3) {
				offset := 1 + random.IntN(len(value)-2)
				copy(value[offset:], [][]byte{{byte(random.Uint32())}, {0xf0, 0x7f}, {0xff, 0xff}, {0}}[random.IntN(4)])
			}
			client.Set(t.Context(), key, value, 0)
			op.Type, op.Cost = []store.OpType{store.Take, store.Adjust}[i%2], []int64{1, 4, 5, -1}[i%4]
			unrelatedOp := newTake(userMeter, hashID("unrelated", i), 1)
			unrelatedOp.Type = store.Adjust
			if err := tryApply(t, s, op, unrelatedOp); err != nil || peekUsed(t, s, unrelatedOp) != 1 {
				t.Fatalf("%s as %x: %v", op.Meter.Name, value, err)
			}
		}
	}
}
