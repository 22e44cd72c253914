package main

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// A database holds the shop's own data, which weir does not use: sign-in codes and coupons.
type database interface {
	// get returns "" for a key that is absent.
	get(ctx context.Context, key string) (string, error)
	set(ctx context.Context, key, value string, ttl time.Duration) error
	// delete reports whether the key existed.
	delete(ctx context.Context, key string) (bool, error)
}

type redisDB struct{ client *redis.Client }

const dbPrefix = "shop-data:"

func (d redisDB) get(ctx context.Context, key string) (string, error) {
	value, err := d.client.Get(ctx, dbPrefix+key).Result()
	if errors.Is(err, redis.Nil) {
		return "", nil
	}
	return value, err
}

func (d redisDB) set(ctx context.Context, key, value string, ttl time.Duration) error {
	return d.client.Set(ctx, dbPrefix+key, value, ttl).Err()
}

func (d redisDB) delete(ctx context.Context, key string) (bool, error) {
	n, err := d.client.Del(ctx, dbPrefix+key).Result()
	return n > 0, err
}

type memoryDB struct {
	mu   sync.Mutex
	rows map[string]row
}

type row struct {
	value     string
	expiresAt time.Time
}

func (d *memoryDB) get(_ context.Context, key string) (string, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if r := d.rows[key]; time.Now().Before(r.expiresAt) {
		return r.value, nil
	}
	return "", nil
}

func (d *memoryDB) set(ctx context.Context, key, value string, ttl time.Duration) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	now := time.Now()
	// The guards keep the table small enough to delete expired rows on every write.
	maps.DeleteFunc(d.rows, func(_ string, r row) bool { return now.After(r.expiresAt) })
	d.rows[key] = row{value, now.Add(ttl)}
	return nil
}

func (d *memoryDB) delete(_ context.Context, key string) (bool, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	_, found := d.rows[key]
	delete(d.rows, key)
	return found, nil
}
