# A Service whose one endpoint is this machine: Kafka on 9092, a web server on 8080, and a port
# with no appProtocol, which is sniffed.
# The endpoint is on loopback, which the proxy takes and `portwise check` refuses, as a cluster would.
apiVersion: v1
kind: Service
metadata:
  name: shop
spec:
  ports:
    - name: kafka
      port: 9092
      appProtocol: tcp
    - name: web
      port: 80
      targetPort: 8080
      appProtocol: http
    - name: other
      port: 7000
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: shop-1
  labels:
    kubernetes.io/service-name: shop
addressType: IPv4
endpoints:
  - addresses:
      - 127.0.0.1
    conditions:
      ready: true
ports:
  - name: kafka
    port: 9092
    appProtocol: tcp
  - name: web
    port: 8080
    appProtocol: http
  - name: other
    port: 7000
