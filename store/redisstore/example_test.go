package redisstore_test

import (
	"fmt"
	"log"
	"os"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/middleware"
	"github.com/weir/weir/store/redisstore"
)

func Example() {
	rdb := redis.NewClient(&redis.Options{Addr: "127.0.0.1:6379"})
	defer rdb.Close()

	// New does not connect, so the program starts even while Redis is down.
	store, err := redisstore.New(rdb, redisstore.Config{Prefix: "shop"})
	if err != nil {
		panic(err)
	}
	fmt.Println(store.Status().Remote)
	// Output: true
}

func ExampleNew_topologies() {
	single := redis.NewClient(&redis.Options{Addr: "127.0.0.1:6379"})
	sentinel := redis.NewFailoverClient(&redis.FailoverOptions{
		MasterName: "mymaster", SentinelAddrs: []string{"127.0.0.1:26379", "127.0.0.1:26380"}})
	cluster := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{"127.0.0.1:7000", "127.0.0.1:7001"}})

	secret := []byte(os.Getenv("APP_SECRET")) // the same on every instance
	for _, rdb := range []redis.UniversalClient{single, sentinel, cluster} {
		store, err := redisstore.New(rdb, redisstore.Config{Prefix: "shop"})
		if err != nil {
			log.Fatal(err)
		}
		engine, err := middleware.New(middleware.Config{Store: store, Secret: secret})
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(engine.Status().Remote)
		rdb.Close()
	}
	// Output:
	// true
	// true
	// true
}
